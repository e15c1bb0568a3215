"""NumPyro models with the units' effects summed out. They can be run alone, or called by others."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpy.typing import ArrayLike
from numpyro import distributions as dist
from numpyro.distributions.transforms import AffineTransform

from jaxeb.core import xp
from jaxeb.core.arrays import Array, Scalar, median_where
from jaxeb.core.sums import weighted_sum
from jaxeb.families.normal import NormalData
from jaxeb.families.panel import PanelData
from jaxeb.priors.normal import Normal, log_density
from jaxeb.priors.terms import Terms
from jaxeb.solvers.mixture.conditions import scaled_exp
from jaxeb.solvers.mixture.passes import log_kernels
from jaxeb.solvers.panel.priors import Grid

# The hyperpriors' sds, in spreads of the estimates.
MEAN_WIDTH, SD_WIDTH = 10.0, 2.0


def normal_hyperpriors(
    data: NormalData,
    variance_terms: ArrayLike | None = None,
    base_variance: ArrayLike = 1.0,
    mean_terms: ArrayLike | None = None,
    delta: ArrayLike | None = None,
) -> dict[str, Any]:
    """Weak priors in the data's own units.

    "mu" is that of the prior mean where the mean terms equal "origin". "coef" is that of their
    coefficients. "sds" is that of the square roots of the components, or of lam if delta is fixed.
    """
    counted = ~data.missing()
    terms = Terms.checked(data, variance_terms, base_variance, mean_terms)
    noise = xp.where(counted, data.se, 1.0) ** 2
    typical = median_where(counted, noise, 1.0)
    weights = counted / (noise + typical)

    def average(values: Array) -> Array:
        return weights @ xp.where(counted, values, 0.0) / weights.sum()

    centre = average(data.estimate)
    spread = xp.sqrt(average((data.estimate - centre) ** 2) + typical)
    origin = xp.array([average(column) for column in terms.mean])
    reach = xp.array(
        [average((column - at) ** 2) for column, at in zip(terms.mean, origin, strict=True)]
    )
    sizes = xp.array([average(column) for column in (terms.base, *terms.variance)])
    sizes = sizes if delta is None else sizes[:1] + (sizes[1:] * delta).sum()
    # A constant term is the intercept of a model whose mu is fixed.
    reach = xp.where(reach > 1e-28 * origin**2, reach, origin**2)
    return {
        "mu": dist.Normal(centre, MEAN_WIDTH * spread),
        "origin": origin,
        "coef": dist.Normal(0.0, MEAN_WIDTH * spread / xp.sqrt(reach)),
        "sds": dist.HalfNormal(SD_WIDTH * spread / xp.sqrt(sizes)),
    }


def normal_model(
    data: NormalData,
    variance_terms: ArrayLike | None = None,
    base_variance: ArrayLike = 1.0,
    mean_terms: ArrayLike | None = None,
    mu: Scalar | None = None,
    delta: Scalar | None = None,
    hyperpriors: dict[str, Any] | None = None,
) -> Normal:
    """The model of `eb.sure`, under `normal_hyperpriors` by default. It returns the units' prior.

    It samples "sds", "coef" and "mu", and records "lam" and "delta".
    """
    given = variance_terms, base_variance, mean_terms
    priors = hyperpriors or normal_hyperpriors(data, *given, delta)
    missing, known = data.missing(), data.filled()
    terms = jax.tree.map(jnp.nan_to_num, Terms.checked(data, *given))

    count = 1 + (len(terms.variance) if delta is None else 0)
    components = numpyro.sample("sds", priors["sds"].expand((count,)).to_event(1)) ** 2
    lam = numpyro.deterministic("lam", components[0])
    if delta is not None:
        components = lam * jnp.append(1.0, jnp.broadcast_to(delta, len(terms.variance)))
    elif terms.variance:
        numpyro.deterministic("delta", components[1:] / lam)
    coef = jnp.zeros(0)
    if terms.mean:
        coef = numpyro.sample("coef", priors["coef"].expand((len(terms.mean),)).to_event(1))
    if mu is None:
        to_zero = AffineTransform(-coef @ priors["origin"], 1.0)
        mu = numpyro.sample("mu", dist.TransformedDistribution(priors["mu"], to_zero))

    mean = mu + weighted_sum(coef, terms.mean)
    spread = weighted_sum(components, (terms.base, *terms.variance))
    marginals = log_density(known.estimate - mean, known.se**2, spread)
    numpyro.factor("units", jnp.where(missing, 0.0, marginals))
    return Normal.unchecked(mean=mean, var=spread)


def dirichlet_model(likelihoods: Array, concentration: Scalar = 1.0, counts: Scalar = 1.0) -> Array:
    """A Dirichlet prior on the "weights" of the columns of a matrix, units by atoms.

    `concentration` is shared equally among the atoms, and `counts` says how many units each row
    stands for. It returns the weights.
    """
    weights = _sample_weights("weights", likelihoods.shape[1], concentration)
    numpyro.factor("units", counts * jnp.log(likelihoods @ weights))
    return weights


def panel_model(
    panel: PanelData,
    grid: tuple[Array, Array],
    prior: str = "independent",
    concentration: Scalar = 1.0,
    coef_prior: dist.Distribution | None = None,
    centre: Scalar = 0.0,
    likelihoods: tuple[Array, Array] | None = None,
) -> Array:
    """The model of `eb.panel_npmle`, with Dirichlet priors. It returns the table of the weights,
    variances by means.

    It samples "mean_weights" and "variance_weights", or "weights" for a joint prior, and "coef"
    from `coef_prior`, which is flat by default. The means of `grid` apply where the covariates
    equal `centre`. Without covariates, passing `panel_likelihoods` spares computing them anew.
    """
    means, variances = grid
    if prior == "joint":
        weights = _sample_weights("weights", len(means) * len(variances), concentration)
    else:
        of_means = _sample_weights("mean_weights", len(means), concentration)
        of_variances = _sample_weights("variance_weights", len(variances), concentration)
        weights = jnp.outer(of_variances, of_means).ravel()
    coef = jnp.zeros(0)
    if size := panel.pilot.shape[-1]:
        each = (
            dist.ImproperUniform(dist.constraints.real, (), ())
            if coef_prior is None
            else coef_prior
        )
        coef = numpyro.sample("coef", each.expand((size,)).to_event(1))
    scaled, log_scale = likelihoods or panel_likelihoods(panel, grid, coef, centre)
    marginals = jnp.log(weights @ scaled) + log_scale
    numpyro.factor("units", jnp.where(panel.missing(), 0.0, marginals))
    return weights.reshape(len(variances), -1)


def panel_likelihoods(
    panel: PanelData, grid: Any, coef: Array, centre: Scalar
) -> tuple[Array, Array]:
    """Pairs by units, and the log of the scale that was divided out of each unit."""
    adjusted = panel.adjusted(coef, centre)
    scaled, log_scale = scaled_exp(log_kernels(adjusted, Grid(*grid).atoms()))
    return scaled, log_scale + adjusted.log_constant()


def _sample_weights(name: str, count: int, concentration: Scalar) -> jax.Array:
    return numpyro.sample(name, dist.Dirichlet(np.ones(count) * concentration / count))
