"""The steps that every estimator of a normal prior shares."""

import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import block_diag

from jaxeb.core import shards
from jaxeb.core.blocks import FEWEST_TO_SOLVE, fine_bucket, head, padded_size, stack_columns
from jaxeb.core.kernels import kernel
from jaxeb.core.precision import in_float64
from jaxeb.core.pytree import Array, is_traced
from jaxeb.core.transforms import one_at_a_time
from jaxeb.data.normal import NormalData
from jaxeb.distributions.base import joined
from jaxeb.distributions.terms import Terms
from jaxeb.estimators.normal import criteria
from jaxeb.estimators.normal.objectives import Moments, RealisedLoss, RiskEstimate
from jaxeb.estimators.normal.standard_form import StandardForm, collinear_variance, standardise
from jaxeb.estimators.normal.uncertainty import covariances
from jaxeb.results.normal_fit import NormalFit
from jaxeb.solvers.convergence import Convergence, Status
from jaxeb.solvers.variance.descent import Minimum
from jaxeb.solvers.variance.moments import match_moments
from jaxeb.solvers.variance.profile import Objective, best_mean
from jaxeb.solvers.variance.search import FIRST_SAMPLE, global_minimum

# Below this share of its diagonal entry, a pivot of the normal equations has too few digits.
SOUND_PIVOT = 1e-11


class Model(NamedTuple):
    """The inputs of a fit. `truth` is the oracle's; `mu` and `delta` are None unless fixed."""

    data: NormalData
    terms: Terms
    truth: Array
    mu: Array
    delta: Array
    weighted: Array


@in_float64
def fit_model(kind: type[Objective], model: Model) -> tuple[NormalFit, Array]:
    """The fit, padded and without its data, and which variance and mean terms are collinear."""
    if (like := shards.sharded_leaf(model.data)) is not None and not is_traced(model):
        rows = shards.placed_like(model._replace(delta=None), like)
        units, (fit, collinear) = shards.on_shards(
            _fit_shard, (kind,), rows._replace(delta=model.delta)
        )
        prior = joined(fit.prior, units[1])
        return fit.replace(estimate=units[0], prior=prior), collinear
    return one_at_a_time(*_stacked(kind, model))


def _stacked(kind: type[Objective], model: Model) -> tuple[Any, Array, list[Array]]:
    size = padded_size(len(model.data), model, smallest=FEWEST_TO_SOLVE)
    if size > 8 * FIRST_SAMPLE and not is_traced(model):
        size = min(size, fine_bucket(len(model.data)))
    size += -size % FIRST_SAMPLE if size > FIRST_SAMPLE else 0
    leaves, layout = jax.tree.flatten(model)
    per_unit = tuple(np.ndim(leaf) == 1 and leaf is not model.delta for leaf in leaves)
    table = stack_columns(list(itertools.compress(leaves, per_unit)), size)
    shared = [leaf for leaf, each in zip(leaves, per_unit, strict=True) if not each]
    return functools.partial(_fit, (kind, layout, per_unit)), table, shared


def _fit_shard(kind: type[Objective], model: Model) -> Any:
    solve, *arguments = _stacked(kind, model)
    fit, collinear = solve(*arguments)
    estimate, prior = head((fit.estimate, fit.prior), len(model.data))
    own = jax.tree.map(lambda leaf: leaf if leaf.ndim else None, prior)
    common = jax.tree.map(lambda leaf: None if leaf.ndim else leaf, prior)
    return (estimate, own), (fit.replace(estimate=None, prior=common), collinear)


@kernel("static")
def _fit(static: Any, table: Array, shared: list[Array]) -> tuple[NormalFit, Array]:
    kind, layout, per_unit = static
    columns, others = iter(table), iter(shared)
    model = layout.unflatten([next(columns if each else others) for each in per_unit])

    form = standardise(model.data, model.terms, model.mu, model.delta)
    collinear = jnp.append(collinear_variance(form.units), form.collinear_mean)
    objective = objective_of(kind, form, model)
    poison = jnp.where(_is_valid(model, objective) & ~collinear.any(), 1.0, jnp.nan)
    # A solver that is given NaN stops at once.
    objective = objective.replace(weights=objective.weights * poison)
    found = (match_moments if kind is Moments else global_minimum)(objective)
    found = found._replace(components=found.components * poison, gap=found.gap * poison)
    return report(model, form, objective, found, valid=poison == 1), collinear


def objective_of(kind: type[Objective], form: StandardForm, model: Model) -> Objective:
    fields = vars(form.units).copy()
    ones, noise = form.units.weights, form.units.noise
    if issubclass(kind, RiskEstimate):
        # In nats: the divergence between N(estimate, noise) and N(truth, noise).
        typical = lax.cond(
            model.weighted,
            lambda: 1.0,
            lambda: jnp.divide(*shards.total((ones @ noise, ones @ ones))),
        )
        fields["weights"] = ones / (2 * jnp.where(model.weighted, noise, typical))
    if kind is RealisedLoss:
        estimate = jnp.where(ones > 0, model.data.estimate, 0.0)
        bound = shards.highest(abs(estimate).max()) if model.mu is None else jnp.inf
        fields["error"] = jnp.where(ones > 0, estimate - model.truth, 0.0) / form.scale
        fields["lowest_mu"] = (-bound - form.centre) / form.scale
        fields["highest_mu"] = (bound - form.centre) / form.scale
    return kind(**fields)


def _is_valid(model: Model, objective: Objective) -> Array:
    """What an eager call has checked already, and a traced one could not."""
    rows = model.data.valid() & model.terms.valid()
    rows &= True if model.truth is None else jnp.isfinite(model.truth)
    missing = model.data.missing()
    valid = shards.lowest((rows | missing).all())
    if objective.restricted:
        valid &= shards.total((~missing).sum()) > len(objective.mean_terms)
    if model.delta is not None:
        valid &= ((model.delta >= 0) & (model.delta < jnp.inf)).all()
    return valid if model.mu is None else valid & jnp.isfinite(model.mu)


def report(
    model: Model, form: StandardForm, objective: Objective, found: Minimum, valid: Array
) -> NormalFit:
    data, terms = model.data, model.terms
    best = best_mean(objective, found.components)
    mean, components = form.mean(best.coef), abs(found.components) @ form.to_components
    delta = model.delta
    if delta is None:
        ratios = components[1:] / jnp.where(components[0] == 0, 1.0, components[0])
        delta = jnp.where((components[0] == 0) & (ratios > 0), jnp.inf, ratios)
    prior = terms.prior(mean[0], mean[1:], components)
    estimate = prior.condition(data).mean * jnp.where(valid, 1.0, jnp.nan)
    if model.truth is None:
        risk = criteria.risk_estimate(data, prior, model.weighted)
    else:
        risk = criteria.mean_square(data, estimate - model.truth, model.weighted)

    in_mean, in_variance = covariances(objective, best.coef, found.components)
    covariance = block_diag(
        form.to_mean.T @ in_mean @ form.to_mean,
        form.to_components.T @ in_variance @ form.to_components,
    )
    at_zero = (found.components == 0) @ (form.to_components != 0)
    defined = jnp.append(jnp.ones(len(mean), bool), ~at_zero) & valid & (model.truth is None)
    clipped = (jnp.diag(best.inverse)[:1] == 0).any()

    sound = (best.pivots > SOUND_PIVOT * jnp.diag(best.curvature)).all()
    converged = found.converged & sound & valid
    status = jnp.select([converged, ~valid], [Status.CONVERGED, Status.BAD_INPUT], Status.STALLED)
    return NormalFit.unchecked(
        data=None,
        estimate=estimate,
        prior=prior,
        log_likelihood=criteria.log_likelihood(data, prior),
        convergence=Convergence(converged, found.gap, found.steps, status),
        mu=mean[0],
        coef=mean[1:],
        components=components,
        delta=delta,
        covariance=jnp.where(defined & defined[:, None], covariance, jnp.nan),
        risk=risk,
        on_boundary=valid & (at_zero.any() | found.unbounded | clipped),
        base_variance=None,
        procedure=None,
    )
