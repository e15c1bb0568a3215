"""The steps that every estimator of a normal prior shares."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import block_diag

from jaxeb.core import runner
from jaxeb.core.arrays import (
    Array,
    fine_size_class,
    head,
    length,
    nan_unless,
    pad,
    round_up,
)
from jaxeb.estimators.normal import criteria
from jaxeb.estimators.normal.covariance import covariances
from jaxeb.estimators.normal.objectives import Moments, RealisedLoss, RiskEstimate
from jaxeb.estimators.normal.standard_form import StandardForm, collinear_variance, standardise
from jaxeb.families.normal import NormalData
from jaxeb.priors.terms import Terms
from jaxeb.results.normal_fit import NormalFit
from jaxeb.solvers.convergence import Convergence, Status
from jaxeb.solvers.variance.descent import Minimum
from jaxeb.solvers.variance.moments import match_moments
from jaxeb.solvers.variance.profile import Objective, best_mean
from jaxeb.solvers.variance.search import FIRST_SAMPLE, global_minimum

# Below this share of its diagonal entry, a pivot of the normal equations has too few digits.
SOUND_PIVOT = 1e-11
# The search takes all the units at once, in a table of one of these sizes, and skips the padding.
TABLE_SIZES = 2**8, 2**10, 2**14, 2**16, 2**17


class Model(NamedTuple):
    """The inputs of a fit. `truth` is the oracle's; `mu` and `delta` are None unless fixed."""

    data: NormalData
    terms: Terms
    truth: Array
    mu: Array
    delta: Array
    weighted: Array


def fit_model(kind: type[Objective], model: Model) -> tuple[NormalFit, Array]:
    """The fit without its data, and which variance and mean terms are collinear."""

    def solve(rows: Any, fixed: Any) -> Any:
        return _fit_rows(rows, fixed, kind)

    (estimate, prior), fit, collinear = runner.each_fit(
        solve, runner.placed(model[:3], np.nan), model[3:]
    )
    estimate, prior = head((estimate, prior), len(model.data.estimate))
    return fit.replace(estimate=estimate, prior=prior), collinear


@runner.routine("kind", per_unit=True)
def _fit_rows(rows: Any, fixed: Any, kind: type[Objective]) -> tuple[Any, NormalFit, Array]:
    count = length(rows)
    shared = next((size for size in TABLE_SIZES if size >= count), None) or fine_size_class(count)
    # The search draws its sample from layers of equal length.
    own = round_up(count, FIRST_SAMPLE) if count > FIRST_SAMPLE else count
    size, used = runner.budget(rows, eager=(shared, np.int64(count)), traced=(own, None))
    fit, collinear = _fit(kind, Model(*pad(rows, size, np.nan), *fixed), used)
    return head((fit.estimate, fit.prior), count), fit.replace(estimate=None, prior=None), collinear


@runner.kernel("kind", quick=True)
def _fit(
    kind: type[Objective], model: Model, used: Array | np.int64 | None
) -> tuple[NormalFit, Array]:
    form = standardise(model.data, model.terms, model.mu, model.delta, used)
    collinear = jnp.append(collinear_variance(form.units), form.collinear_mean)
    objective = objective_of(kind, form, model)
    unless_invalid = nan_unless(_is_valid(model, objective) & ~collinear.any())
    # A solver that is given NaN stops at once.
    objective = objective.replace(weights=objective.weights * unless_invalid)
    found = (match_moments if kind is Moments else global_minimum)(objective)
    found = found._replace(
        components=found.components * unless_invalid, gap=found.gap * unless_invalid
    )
    return report(model, form, objective, found, valid=unless_invalid == 1), collinear


def objective_of(kind: type[Objective], form: StandardForm, model: Model) -> Objective:
    fields = vars(form.units).copy()
    ones, noise = form.units.weights, form.units.noise
    if issubclass(kind, RiskEstimate):
        # In nats: the divergence between N(estimate, noise) and N(truth, noise).
        typical = lax.cond(
            model.weighted,
            lambda: 1.0,
            lambda: jnp.divide(*runner.total((ones @ noise, ones @ ones))),
        )
        fields["weights"] = ones / (2 * jnp.where(model.weighted, noise, typical))
    if kind is RealisedLoss:
        estimate = jnp.where(ones > 0, model.data.estimate, 0.0)
        bound = runner.highest(abs(estimate).max()) if model.mu is None else jnp.inf
        fields["error"] = jnp.where(ones > 0, estimate - model.truth, 0.0) / form.scale
        fields["lowest_mu"] = (-bound - form.centre) / form.scale
        fields["highest_mu"] = (bound - form.centre) / form.scale
    return kind(**fields)


def _is_valid(model: Model, objective: Objective) -> Array:
    """What an eager call has checked already, and a traced one could not."""
    rows = model.data.valid() & model.terms.valid()
    rows &= True if model.truth is None else jnp.isfinite(model.truth)
    missing = model.data.missing()
    valid = runner.lowest((rows | missing).all())
    if objective.restricted:
        valid &= runner.total((~missing).sum()) > len(objective.mean_terms)
    if model.delta is not None:
        valid &= ((model.delta >= 0) & (model.delta < jnp.inf)).all()
    return valid if model.mu is None else valid & jnp.isfinite(model.mu)


def report(
    model: Model, form: StandardForm, objective: Objective, found: Minimum, valid: Array | np.bool_
) -> NormalFit:
    data, terms = model.data, model.terms
    best = best_mean(objective, found.components)
    mean, components = form.mean(best.coef), jnp.abs(found.components) @ form.to_components
    delta = model.delta
    if delta is None:
        ratios = components[1:] / jnp.where(components[0] == 0, 1.0, components[0])
        delta = jnp.where((components[0] == 0) & (ratios > 0), jnp.inf, ratios)
    prior = terms.prior(mean[0], mean[1:], components)
    estimate = prior.condition(data).mean * nan_unless(valid)
    if model.truth is None:
        risk = criteria.risk_estimate(data, prior, model.weighted, objective.used)
    else:
        risk = criteria.mean_square(data, estimate - model.truth, model.weighted)

    in_mean, in_variance = covariances(objective, best.coef, found.components)
    covariance = block_diag(
        form.to_mean.T @ in_mean @ form.to_mean,
        form.to_components.T @ in_variance @ form.to_components,
    )
    at_zero = (found.components == 0) @ (form.to_components != 0)
    defined = jnp.append(jnp.ones(len(mean), bool), ~at_zero) & valid & (model.truth is None)
    at_limit = (jnp.diag(best.inverse)[:1] == 0).any()

    sound = (best.pivots > SOUND_PIVOT * jnp.diag(best.curvature)).all()
    converged = found.converged & sound & valid
    return NormalFit.unchecked(
        data=None,
        estimate=estimate,
        prior=prior,
        log_likelihood=criteria.log_likelihood(data, prior, objective.used),
        convergence=Convergence.judged(
            converged, found.gap, found.steps, {Status.BAD_INPUT: ~valid}
        ),
        mu=mean[0],
        coef=mean[1:],
        components=components,
        delta=delta,
        covariance=jnp.where(defined & defined[:, None], covariance, jnp.nan),
        risk=risk,
        on_boundary=valid & (at_zero.any() | found.unbounded | at_limit),
        base_variance=None,
        procedure=None,
    )
