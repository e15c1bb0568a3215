"""The nonparametric maximum likelihood estimate of a prior (Kiefer and Wolfowitz, 1956)."""

import functools

import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import runner
from jaxeb.core.arrays import Array
from jaxeb.core.checks import as_weights
from jaxeb.core.pytree import Static
from jaxeb.estimators.nonparametric.derivatives import NpmleProcedure, rebuild_npmle
from jaxeb.estimators.nonparametric.grid import checked_grid
from jaxeb.estimators.review import review_units
from jaxeb.families.base import Data, require_scalar_theta
from jaxeb.priors.base import Distribution
from jaxeb.priors.discrete import Discrete
from jaxeb.priors.posterior import Posterior
from jaxeb.results.fit import Fit
from jaxeb.solvers.mixture.conditions import capacity_for
from jaxeb.solvers.mixture.solve import Options, fit_atoms


@runner.entry
def npmle(
    data: Data,
    grid: ArrayLike | None = None,
    weights: ArrayLike | None = None,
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
    require_scalar_theta(data, "eb.panel_npmle")
    options = Options.checked(method, max_steps, max_atoms)
    weights = np.float64(1) if weights is None else as_weights(weights, len(data), data.labels)
    grid = checked_grid(grid, data)
    points, count = (None, grid) if isinstance(grid, int) else (grid, None)
    procedure = NpmleProcedure(weights, points, *map(Static, (count, options.max_atoms, method)))
    fit = runner.differentiable(
        functools.partial(_fit, options),
        options.guarded((data.guarded(), procedure)),
        rebuild_npmle,
        lambda fit: capacity_for(fit.prior.weights, options.max_atoms),
    )
    return fit.replace(data=data, procedure=procedure)


def _fit(options: Options, data: Data, procedure: NpmleProcedure) -> Fit:
    review_units(data, procedure.weights)
    atoms, masses, log_likelihood, convergence = fit_atoms(
        data, procedure.weights, procedure.points, procedure.count.value, options
    )
    convergence.announce()
    prior = Discrete.unchecked(atoms=atoms, weights=masses)
    # In lockstep, a batch would hold fits by units by atoms.
    estimate = runner.each_fit(_posterior_mean, prior, data)
    return Fit.unchecked(
        data=None,
        estimate=estimate,
        prior=prior,
        log_likelihood=log_likelihood,
        convergence=convergence,
        procedure=None,
    )


def _posterior_mean(prior: Distribution, data: Data) -> Array:
    return Posterior.unchecked(prior=prior, data=data).mean
