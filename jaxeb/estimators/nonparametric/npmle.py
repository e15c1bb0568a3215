"""The nonparametric maximum likelihood estimate of a prior (Kiefer and Wolfowitz, 1956)."""

from typing import Any

import jax

from jaxeb.core.checks import as_weights
from jaxeb.core.derivatives import held, with_derivatives
from jaxeb.core.precision import in_float64
from jaxeb.core.pytree import Array, Static, is_traced
from jaxeb.core.transforms import one_at_a_time
from jaxeb.data.base import Data, require_data
from jaxeb.data.panel import refuse_panel
from jaxeb.distributions.posterior import Posterior
from jaxeb.estimators.nonparametric.derivatives import NpmleProcedure, rebuild_npmle
from jaxeb.estimators.nonparametric.grid import checked_grid
from jaxeb.estimators.nonparametric.solve import best_prior
from jaxeb.estimators.review import review_units
from jaxeb.results.fit import Fit
from jaxeb.solvers.mixture import Options
from jaxeb.solvers.mixture_conditions import room_for


def npmle(
    data: Data,
    grid: Any = None,
    weights: Any = None,
    method: str = "auto",
    *,
    max_steps: int = 100_000,
    max_atoms: int | None = None,
) -> Fit:
    """Fit the prior that maximises the marginal likelihood, with no assumption about its shape.

    Args:
        data: The observations, of any family.
        grid: None lets the atoms lie anywhere, and gives the maximum over all priors. An integer
            spaces that many points equally over the raw estimates. An array gives the points.
        weights: How many units each row stands for.
        method: "frank_wolfe" (which "auto" selects), "interior_point" or "em".
        max_steps: The limit on solver steps.
        max_atoms: The budget of atoms, which under jit and vmap must be fixed in advance.

    Returns:
        A fit whose `convergence.gap` bounds, in nats, what any other prior could gain.
    """
    require_data(data)
    refuse_panel(data, "eb.panel_npmle")
    options = Options.checked(method, max_steps, max_atoms)
    weights = as_weights(weights, len(data), data.labels, jax.tree.leaves(data)[0])
    grid = checked_grid(grid, data)
    points, count = (None, grid) if isinstance(grid, int) else (grid, None)
    procedure = NpmleProcedure(weights, points, *map(Static, (count, options.max_atoms, method)))
    inputs = options.guarded((data.guarded(), procedure))
    fit = _fit(*held(inputs), options)
    if is_traced(inputs):
        room = room_for(fit.prior.weights, options.max_atoms)
        fit = with_derivatives(fit, rebuild_npmle, (*inputs, room))
    return fit.replace(data=data, procedure=procedure)


@in_float64
def _fit(data: Data, procedure: NpmleProcedure, options: Options) -> Fit:
    review_units(data, procedure.weights)
    prior, log_likelihood, convergence = best_prior(
        data, procedure.weights, procedure.points, procedure.count.value, options
    )
    if not is_traced(convergence):
        convergence.announce()
    # In lockstep, a batch would hold fits by units by atoms.
    estimate = one_at_a_time(_posterior_mean, prior, data)
    return Fit(None, estimate, prior, log_likelihood, convergence, None)  # type: ignore[arg-type]


def _posterior_mean(prior: Any, data: Data) -> Array:
    return Posterior.unchecked(prior=prior, data=data).mean
