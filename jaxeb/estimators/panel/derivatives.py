"""A panel's fit, rebuilt from its support as a smooth function. A default grid moves with it."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxeb.core import runner
from jaxeb.core.arrays import Array
from jaxeb.estimators.panel.plan import Plan
from jaxeb.families.panel import PanelData
from jaxeb.results.panel_fit import PanelFit
from jaxeb.solvers.panel.conditions import OnPairs
from jaxeb.solvers.panel.likelihood import Profile
from jaxeb.solvers.panel.priors import Grid


def rebuild(inputs: tuple[PanelData, Plan, runner.Capacity], fit: PanelFit) -> dict[str, Any]:
    panel, plan, capacity = inputs
    return capacity.run(_fields, panel, plan, fit)


def _fields(size: int, panel: PanelData, plan: Plan, fit: PanelFit) -> dict[str, Any]:
    table = fit.prior.table
    pilot = plan.pilot(panel, len(table))
    means = plan.means_about(panel, pilot, fit.procedure.offset, table.shape[1])  # type: ignore
    grid = Grid(
        _moving_as(fit.prior.means + fit.centre @ fit.coef, means),
        _moving_as(fit.prior.variances, pilot.variances),
    )
    profile = Profile(panel, grid, pilot.centre, plan.independent.value)
    conditions = OnPairs.of(size, profile, fit.coef, table)
    point, log_likelihood = conditions.follow()

    coef, weights = conditions.coef_at(point), conditions.table_at(point, table.shape).ravel()
    shift = pilot.centre @ coef
    adjusted = conditions.replace(rows=conditions.rows.adjusted(coef, pilot.centre))
    means = adjusted.posterior_means(point, conditions.atoms["mean"], panel.missing())
    # These come from probes of the profile, whose derivatives are not known.
    unknown = jnp.nan * jnp.outer(coef, jnp.asarray(coef))
    return {
        "estimate": means - shift,
        "prior": fit.prior.replace(
            means=grid.mean - shift, variances=grid.variance, weights=weights
        ),
        "log_likelihood": log_likelihood,
        "coef": coef,
        "centre": pilot.centre,
        "coef_covariance": unknown,
        "profile_covariance": unknown,
    }


def _moving_as(value: Array, other: Array) -> Array:
    return value + (other - jax.lax.stop_gradient(other))
