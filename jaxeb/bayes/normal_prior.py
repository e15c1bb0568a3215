"""The normal prior of Ghoreishi and Mostafavinia, with priors on its hyperparameters."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike
from numpyro import distributions as dist

from jaxeb.bayes.coordinates import NormalCoordinates
from jaxeb.bayes.fits import UNIT_DRAWS, Averaging, BayesNormalFit
from jaxeb.bayes.models import normal_hyperpriors, normal_model
from jaxeb.bayes.sampling import Run, Sampler, Target, sample
from jaxeb.core import runner
from jaxeb.core.arrays import Array, fine_size_class, pad
from jaxeb.core.checks import require_concrete
from jaxeb.core.pytree import Static
from jaxeb.estimators.normal.estimators import ebml
from jaxeb.estimators.normal.fitting import Model, objective_of
from jaxeb.estimators.normal.objectives import Likelihood, RestrictedLikelihood
from jaxeb.estimators.normal.standard_form import standardise
from jaxeb.families.base import require_normal
from jaxeb.families.normal import NormalData
from jaxeb.priors.draws import NormalDraws
from jaxeb.priors.posterior import Posterior
from jaxeb.results.procedure import average_risk
from jaxeb.solvers.variance.profile import information_at, value_at

SHELF = 4.0  # nats


@runner.host_entry
def normal(
    data: NormalData,
    variance_terms: ArrayLike | None = None,
    base_variance: ArrayLike = 1.0,
    mean_terms: ArrayLike | None = None,
    mu: ArrayLike | None = None,
    delta: ArrayLike | None = None,
    *,
    key: int | Array = 0,
    hyperpriors: dict[str, Any] | None = None,
    method: str = "nuts",
    draws: int | None = None,
    warmup: int = 300,
    chains: int = 4,
    target_accept: float = 0.9,
) -> BayesNormalFit:
    """Fit the model of `eb.sure` by full Bayes.

    Args:
        data, variance_terms, base_variance, mean_terms, mu, delta: As for `eb.sure`.
        key: A JAX random key or an integer seed.
        hyperpriors: NumPyro distributions to replace any of `normal_hyperpriors`.
        method: "nuts", or "svi" for a checked normal approximation.
        draws: For each chain. The default takes 1,000 at a time until the chains mix, up to 8,000.
        warmup, chains, target_accept: The settings of NUTS.
    """
    require_normal(data, "bayes.normal")
    sampler = Sampler.checked(key, method, draws, warmup, chains, target_accept)
    require_concrete("bayes.normal", data, variance_terms, base_variance, mean_terms, mu, delta)
    pilot = ebml(data, variance_terms, base_variance, mean_terms, mu, delta)
    model = pilot.procedure.model._replace(data=pilot.data)  # type: ignore[attr-defined]
    units, variance, base, mean, _, fixed = _arguments(model)
    defaults = normal_hyperpriors(units, variance, base, mean, fixed)
    priors, widest = runner.read(_replaced(defaults, hyperpriors or {})), defaults["sds"].scale / 2
    rows = pad((model.data, model.terms), fine_size_class(len(data)), np.nan)
    padded = model._replace(data=rows[0], terms=rows[1])
    coordinates = _coordinates(padded, pilot.components, widest)
    target = Target(Static(normal_model), _arguments(padded, priors), coordinates)
    run = sample(target, sampler, lambda sites: list(sites.values()), adapt=True)
    mcmc = run.as_mcmc(normal_model, *_arguments(model, priors))
    run.diagnostics.announce()
    return _summarise(model, run).replace(data=data, _mcmc=mcmc, _names=vars(pilot)["_names"])


def _arguments(model: Model, *hyperpriors: Any) -> tuple[Any, ...]:
    terms = model.terms
    variance, mean = (
        np.column_stack(each) if each else None for each in (terms.variance, terms.mean)
    )
    return model.data, variance, terms.base, mean, model.mu, model.delta, *hyperpriors


def _replaced(priors: dict[str, Any], given: dict[str, dist.Distribution]) -> dict[str, Any]:
    for name, prior in given.items():
        if name not in priors:
            raise ValueError(f"hyperpriors may have 'mu', 'coef' and 'sds'; got {name!r}")
        if name == "origin":
            continue
        if not isinstance(prior, dist.Distribution):
            raise TypeError(f"hyperpriors[{name!r}] must be a NumPyro distribution; got {prior!r}")
        # The sampler takes no heed of any other bound.
        ends = np.array([1e-300 if name == "sds" else -1e300, 1e300])
        if not all(np.all(prior.support(end)) for end in ends):
            allowed = "every positive value" if name == "sds" else "every value"
            raise ValueError(f"hyperpriors[{name!r}] must allow {allowed}")
    return priors | ({"origin": 0 * priors["origin"]} if "mu" in given else {}) | given


@jax.jit
def _coordinates(model: Model, fitted: jax.Array, widest: Array) -> NormalCoordinates:
    form = standardise(model.data, model.terms, model.mu, model.delta)
    objective = objective_of(Likelihood, form, model)
    components = fitted[: len(form.to_components)] / form.scale**2
    # The roots of the components' standard errors.
    units = jnp.diag(jnp.linalg.inv(information_at(objective, components))) ** 0.25

    def reach(index: Array) -> Array:
        """A few precise units can leave a long shelf beside the peak, which is then the scale."""

        def log_density(sd: Array) -> Array:
            return jnp.log(sd) - value_at(restricted, components.at[index].set(sd**2))

        steps = units[index] * 2.0 ** np.arange(-1, 30)
        logs = jax.lax.map(log_density, sds[index] + steps)
        return jnp.where(logs > jnp.nanmax(logs) - SHELF, steps, 0.0).max()

    restricted, sds = RestrictedLikelihood(**vars(objective)), jnp.sqrt(components)
    widths = jnp.maximum(
        units, jnp.minimum(jax.lax.map(reach, jnp.arange(len(sds))) / 2, widest / form.scale)
    )
    return NormalCoordinates(form._replace(units=None), objective, widths, sds)  # type: ignore[arg-type]


def _parameters(model: Model, sites: dict[str, Array]) -> tuple[Array, Array, Array]:
    """mu, coef and the components, with the draws along the last axis."""
    count, components = len(sites["lam"]), sites["sds"].T ** 2
    if model.delta is not None:
        components = np.append(1.0, model.delta)[:, None] * components
    mu = sites["mu"] if model.mu is None else np.full(count, model.mu)
    return mu, sites.get("coef", np.zeros((count, 0))).T, components


def _summarise(model: Model, run: Run) -> BayesNormalFit:
    thinned = _parameters(model, run.thinned(UNIT_DRAWS * max(1, UNIT_DRAWS // len(model.data))))
    prior = NormalDraws(Static(True), *thinned, model.terms)
    posterior = Posterior.unchecked(prior=prior, data=model.data)
    mu, coef, components = _parameters(model, run.sites)
    every = np.vstack([mu, coef, components])
    fit = BayesNormalFit.unchecked(
        data=model.data,
        estimate=posterior.mean,
        prior=prior,
        log_likelihood=run.log_likelihood.mean(),
        convergence=run.diagnostics,
        procedure=Averaging(),
        mu=mu[0] + (mu - mu[0]).mean(),
        coef=coef.mean(axis=1),
        components=components.mean(axis=1),
        delta=np.median(components[1:] / components[0], axis=1),
        covariance=np.cov(every - every[:, :1]),
        risk=None,
        on_boundary=np.False_,
        base_variance=np.nan if model.terms.base.ndim else model.terms.base[()],
        draws=run.sites,
    )
    return fit.replace(
        risk=average_risk(model.data, fit.estimate, posterior.sd, 0.0, Averaging(), True)
    )
