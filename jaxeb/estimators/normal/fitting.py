"""The steps that every estimator of a normal prior shares."""

import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag

from jaxeb.core.blocks import padded_size, stack_columns
from jaxeb.core.precision import in_float64
from jaxeb.core.pytree import Array
from jaxeb.core.transforms import one_at_a_time, without_derivatives
from jaxeb.data.normal import NormalData
from jaxeb.distributions.terms import Terms
from jaxeb.estimators.normal import criteria
from jaxeb.estimators.normal.objectives import Moments, RealisedLoss, RiskEstimate
from jaxeb.estimators.normal.standard_form import StandardForm, collinear_variance, standardise
from jaxeb.estimators.normal.uncertainty import covariances
from jaxeb.results.normal_fit import NormalFit
from jaxeb.solvers.convergence import Convergence, Status
from jaxeb.solvers.variance.profile import Objective, best_mean
from jaxeb.solvers.variance.sample import SMALLEST_SAMPLE
from jaxeb.solvers.variance.search import global_minimum, match_moments


class Model(NamedTuple):
    """The inputs of a fit. `mu` and `delta` are None unless fixed."""

    data: NormalData
    terms: Terms
    truth: Array | None
    mu: Array | None
    delta: Array | None


@in_float64
def fit_model(kind: type[Objective], model: Model, weighted: bool) -> tuple[NormalFit, Array]:
    """The fit, padded and without its data, and which variance and mean terms are collinear."""
    model = without_derivatives(model)
    size = padded_size(len(model.data), model)
    size += -size % SMALLEST_SAMPLE if size > SMALLEST_SAMPLE else 0
    leaves, layout = jax.tree.flatten(model)
    per_unit = tuple(np.ndim(leaf) == 1 and leaf is not model.delta for leaf in leaves)
    table = stack_columns(list(itertools.compress(leaves, per_unit)), size)
    shared = [leaf for leaf, each in zip(leaves, per_unit, strict=True) if not each]
    solve = functools.partial(_unpack_and_fit, (kind, weighted, layout, per_unit))
    return one_at_a_time(solve, table, shared)


@functools.partial(jax.jit, static_argnums=0)
def _unpack_and_fit(static: Any, table: Array, shared: list[Array]) -> tuple[NormalFit, Array]:
    kind, weighted, layout, per_unit = static
    columns, others = iter(table), iter(shared)
    model = layout.unflatten([next(columns if each else others) for each in per_unit])
    return _fit(kind, model, weighted)


def _fit(kind: type[Objective], model: Model, weighted: bool) -> tuple[NormalFit, Array]:
    data, terms = model.data, model.terms
    form = standardise(data, terms, model.mu, model.delta)
    collinear = jnp.append(collinear_variance(form.units), form.collinear_mean)
    objective = _objective(kind, form, model, weighted)
    valid = _is_valid(model, objective) & ~collinear.any()
    # A solver that is given NaN stops at once.
    objective = objective.replace(weights=objective.weights * jnp.where(valid, 1.0, jnp.nan))

    found = (match_moments if kind is Moments else global_minimum)(objective)
    poison = jnp.where(valid, 1.0, jnp.nan)
    best = best_mean(objective, found.components)
    mean = form.mean(best.coef) * poison
    components = found.components @ form.to_components * poison
    delta = model.delta
    if delta is None:
        delta = jnp.where(components[1:] == 0, 0.0, components[1:] / components[0])

    in_mean, in_variance = covariances(objective, found.components)
    covariance = block_diag(
        form.to_mean.T @ in_mean @ form.to_mean,
        form.to_components.T @ in_variance @ form.to_components,
    )
    on_bound = (found.components == 0) @ (form.to_components != 0)
    defined = jnp.append(jnp.ones(len(mean), bool), ~on_bound) & (kind is not RealisedLoss)
    covariance *= jnp.where(defined & defined[:, None], poison, jnp.nan)

    prior = terms.prior(mean[0], mean[1:], components)
    estimate = prior.condition(data).mean
    if model.truth is None:
        risk = criteria.risk_estimate(data, prior, weighted)
    else:
        risk = criteria.mean_square(data, estimate - model.truth, weighted)
    converged = found.converged & valid
    status = jnp.select([converged, ~valid], [Status.CONVERGED, Status.BAD_INPUT], Status.STALLED)
    clipped = (jnp.diag(best.inverse)[:1] == 0).any()
    fit = NormalFit(
        data=None,
        estimate=estimate,
        prior=prior,
        log_likelihood=criteria.log_likelihood(data, prior),
        convergence=Convergence(converged, found.gap * poison, found.steps, status),
        mu=mean[0],
        coef=mean[1:],
        components=components,
        delta=delta * poison,
        covariance=covariance,
        risk=risk,
        on_boundary=valid & (on_bound.any() | found.unbounded | clipped),
        base_variance=jnp.nan if terms.base.ndim else terms.base,
    )
    return fit, collinear


def _objective(kind: type[Objective], form: StandardForm, model: Model, weighted: bool) -> Any:
    fields = vars(form.units).copy()
    ones, noise = form.units.weights, form.units.noise
    if issubclass(kind, RiskEstimate):
        # In nats: the divergence between N(estimate, noise) and N(truth, noise).
        fields["weights"] = ones / (2 * noise if weighted else 2 * (ones @ noise) / (ones @ ones))
    if kind is RealisedLoss:
        estimate = jnp.where(ones > 0, model.data.estimate, 0.0)
        bound = abs(estimate).max() if model.mu is None else jnp.inf
        fields["error"] = jnp.where(ones > 0, estimate - model.truth, 0.0) / form.scale
        fields["lowest_mu"] = (-bound - form.centre) / form.scale
        fields["highest_mu"] = (bound - form.centre) / form.scale
    return kind(**fields)


def _is_valid(model: Model, objective: Objective) -> Array:
    """What an eager call has checked already, and a traced one could not."""
    rows = model.data.valid() & model.terms.valid()
    rows &= True if model.truth is None else jnp.isfinite(model.truth)
    missing = model.data.missing()
    valid = (rows | missing).all()
    if objective.restricted:
        valid &= (~missing).sum() > len(objective.mean_terms)
    if model.delta is not None:
        valid &= ((model.delta >= 0) & (model.delta < jnp.inf)).all()
    return valid if model.mu is None else valid & jnp.isfinite(model.mu)
