"""Risks and likelihoods at given hyperparameters, as pure, differentiable functions."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, Scalar, nan_unless
from jaxeb.core.checks import is_weighted
from jaxeb.core.sums import Requests, sums
from jaxeb.estimators.normal.arguments import as_hyperparameters, as_unit_values
from jaxeb.estimators.normal.objectives import risk_change, shrinkage
from jaxeb.families.base import require_normal
from jaxeb.families.normal import NormalData
from jaxeb.priors.normal import Normal, log_density
from jaxeb.priors.terms import Terms


@runner.entry
def mgs(
    data: NormalData,
    mu: ArrayLike,
    lam: ArrayLike | None = None,
    delta: ArrayLike | None = None,
    variance_terms: ArrayLike | None = None,
    base_variance: ArrayLike = 1.0,
    mean_terms: ArrayLike | None = None,
    coef: ArrayLike | None = None,
    loss: str = "weighted",
    *,
    components: ArrayLike | None = None,
) -> Array:
    """Stein's unbiased estimate of the posterior means' risk, which `sure` minimises.

    The model and `loss` are as for `sure`. `components`, which is (lam, lam * delta), may replace
    `lam` and `delta`, and must where delta is infinite. Units without information are left out.
    """
    require_normal(data, "mgs")
    terms = Terms.checked(data, variance_terms, base_variance, mean_terms)
    point = as_hyperparameters(terms, mu, coef, lam, delta, components)
    return _evaluate(risk_estimate, data, terms, point, is_weighted(loss))


@runner.entry
def marginal_log_likelihood(
    data: NormalData,
    mu: ArrayLike,
    lam: ArrayLike | None = None,
    delta: ArrayLike | None = None,
    variance_terms: ArrayLike | None = None,
    base_variance: ArrayLike = 1.0,
    mean_terms: ArrayLike | None = None,
    coef: ArrayLike | None = None,
    *,
    components: ArrayLike | None = None,
) -> Array:
    """The log density of the estimates, which `ebml` maximises. Arguments are as for `mgs`."""
    require_normal(data, "marginal_log_likelihood")
    terms = Terms.checked(data, variance_terms, base_variance, mean_terms)
    point = as_hyperparameters(terms, mu, coef, lam, delta, components)
    return _evaluate(log_likelihood, data, terms, point)


@runner.entry
def true_risk(
    data: NormalData,
    truth: ArrayLike,
    mu: ArrayLike,
    lam: ArrayLike | None = None,
    delta: ArrayLike | None = None,
    variance_terms: ArrayLike | None = None,
    base_variance: ArrayLike = 1.0,
    mean_terms: ArrayLike | None = None,
    coef: ArrayLike | None = None,
    loss: str = "weighted",
    *,
    components: ArrayLike | None = None,
) -> Array:
    """The expected loss, over repeated noise around `truth`, of which `mgs` is an estimate."""
    require_normal(data, "true_risk")
    terms = Terms.checked(data, variance_terms, base_variance, mean_terms)
    point = as_hyperparameters(terms, mu, coef, lam, delta, components)
    at_truth = _with_estimates(data, as_unit_values("truth", truth, data))
    return _evaluate(_expected_loss, at_truth, terms, point, is_weighted(loss))


@runner.entry
def realised_loss(
    data: NormalData, truth: ArrayLike, estimate: ArrayLike, loss: str = "weighted"
) -> Array:
    """The mean squared error of `estimate`, weighted by precision unless `loss="unweighted"`."""
    require_normal(data, "realised_loss")
    error = as_unit_values("estimate", estimate, data) - as_unit_values("truth", truth, data)
    return mean_square(*runner.padded((data, error), np.nan), is_weighted(loss))


@runner.entry
def wpe(data: NormalData, estimate: ArrayLike) -> Array:
    """The paper's weighted prediction error: the mean of ((x - estimate) / se)².

    It is 0 for no shrinkage at all, so it must never choose a model.
    """
    require_normal(data, "wpe")
    error = as_unit_values("estimate", estimate, data) - data.estimate
    return mean_square(*runner.padded((data, error / data.se), np.nan), False)


def risk_estimate(
    data: NormalData, prior: Normal, weighted: Scalar, used: Scalar | None = None
) -> Array:
    def risk(residual: Array, noise: Array, spread: Array) -> Array:
        return noise + risk_change(residual, noise, spread)

    return jnp.divide(*_totals(risk, data, prior, weighted, used))


def log_likelihood(data: NormalData, prior: Normal, used: Scalar | None = None) -> Array:
    return _totals(log_density, data, prior, False, used)[0]


@runner.kernel()
def mean_square(data: NormalData, errors: Array, weighted: Scalar) -> Array:
    units, origin = _with_estimates(data, errors), Normal.unchecked(mean=0.0, var=0.0)
    return jnp.divide(*_totals(lambda error, *_: error**2, units, origin, weighted))


def _expected_loss(at_truth: NormalData, prior: Normal, weighted: Array) -> Array:
    def loss(bias: Array, noise: Array, spread: Array) -> Array:
        shrunk = shrinkage(noise, spread)
        return (shrunk * bias) ** 2 + noise * (1 - shrunk) ** 2

    return jnp.divide(*_totals(loss, at_truth, prior, weighted))


def _totals(
    of_unit: Callable[..., Array],
    data: NormalData,
    prior: Normal,
    weighted: Scalar,
    used: Scalar | None = None,
) -> list[Array]:
    """The weighted sum of a function of residual, noise and spread, and the sum of the weights."""

    def requests(block: tuple[NormalData, Normal]) -> Requests:
        units, priors = block
        # Placeholders in the missing units keep their gradients at zero.
        missing = units.missing()
        residual = jnp.where(missing, 0.0, units.estimate - priors.mean)
        noise, spread = jnp.where(missing, 1.0, units.se) ** 2, jnp.where(missing, 0.0, priors.var)
        weights = ~missing * nan_unless(units.valid()) / jnp.where(weighted, noise, 1.0)
        return [(weights * of_unit(residual, noise, spread),), (weights,)]

    return sums(requests, (data, prior), used)


def _with_estimates(data: NormalData, values: Array) -> NormalData:
    """`values` in place of the estimates. A NaN among them is invalid, and not a missing unit."""
    values = xp.where(xp.isnan(values), np.inf, values)
    return data.replace(estimate=xp.where(data.missing(), np.nan, values))


def _evaluate(
    criterion: Callable[..., Array],
    data: NormalData,
    terms: Terms,
    point: tuple[Array, Array, Array],
    *options: bool,
) -> Array:
    return _at_point(criterion, options, *runner.padded((data, terms), np.nan), point)


@runner.kernel("criterion")
def _at_point(
    criterion: Callable[..., Array],
    options: tuple[bool, ...],
    data: NormalData,
    terms: Terms,
    point: tuple[Array, Array, Array],
) -> Array:
    missing = data.missing()
    terms = jax.tree.map(lambda column: jnp.where(missing, 0.0, column), terms)
    mu, coef, components = point
    sound = ((components >= 0) & (components < jnp.inf)).all()
    prior = terms.prior(mu, coef, components)
    return criterion(data, prior, *options) * nan_unless(sound)
