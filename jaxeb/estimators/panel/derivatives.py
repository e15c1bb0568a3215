"""A panel's fit, rebuilt from its support as a smooth function. A default grid moves with it."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxeb.core.pytree import Array
from jaxeb.data.panel import PanelData
from jaxeb.distributions.discrete import Discrete
from jaxeb.distributions.joint import UnitMean
from jaxeb.distributions.posterior import Posterior
from jaxeb.estimators.panel.plan import Plan
from jaxeb.results.panel_fit import PanelFit
from jaxeb.solvers import implicit
from jaxeb.solvers.convergence import gap_tolerance
from jaxeb.solvers.panel.conditions import OnPairs, on_pairs
from jaxeb.solvers.panel.likelihood import Profile
from jaxeb.solvers.panel.priors import Grid


def rebuild(inputs: tuple[PanelData, Plan], fit: PanelFit) -> dict[str, Any]:
    return on_pairs(_fields, inputs[1].independent.value, fit.prior.table, *inputs, fit)


@functools.partial(jax.jit, static_argnums=0)
def _fields(size: int, panel: PanelData, plan: Plan, fit: PanelFit) -> dict[str, Any]:
    fit = jax.lax.stop_gradient(fit)
    table = fit.prior.table
    pilot = plan.pilot(panel, len(table))
    means = plan.means_about(panel, pilot, fit.procedure.offset, table.shape[1])  # type: ignore
    grid = Grid(
        _moving_as(fit.prior.means + fit.centre @ fit.coef, means),
        _moving_as(fit.prior.variances, pilot.variances),
    )
    profile = Profile(panel, grid, pilot.centre, plan.independent.value)
    conditions = OnPairs.of(size, profile, fit.coef, table)
    free = conditions.free()
    point = implicit.solution(conditions, jnp.zeros(len(free)), free, gap_tolerance(profile.size()))

    coef, weights = conditions.coef_at(point), conditions.table_at(point, table.shape).ravel()
    shift = pilot.centre @ coef
    pairs = Discrete.unchecked(atoms=conditions.atoms, weights=conditions.masses_at(point))
    posterior = Posterior.unchecked(prior=UnitMean(pairs), data=panel.adjusted(coef, pilot.centre))
    # These come from probes of the profile, whose derivatives are not known.
    unknown = jnp.nan * jnp.outer(coef, coef)
    return {
        "estimate": posterior.mean - shift,
        "prior": fit.prior.replace(
            means=grid.mean - shift, variances=grid.variance, weights=weights
        ),
        "log_likelihood": -implicit.minimum(conditions, point),
        "coef": coef,
        "centre": pilot.centre,
        "coef_covariance": unknown,
        "profile_covariance": unknown,
    }


def _moving_as(value: Array, other: Array) -> Array:
    return value + (other - jax.lax.stop_gradient(other))
