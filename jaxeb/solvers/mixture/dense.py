"""The methods that hold the whole likelihood matrix: the dense interior point and EM."""

from typing import TypeAlias

import jax.numpy as jnp
from jax import lax

from jaxeb.core import runner
from jaxeb.core.arrays import Array, Scalar, pad, take
from jaxeb.reduce.units import Units
from jaxeb.solvers.mixture.fixed_grid import GridSearch
from jaxeb.solvers.mixture.free_atoms import AtomSearch
from jaxeb.solvers.mixture.interior_point import interior_point
from jaxeb.solvers.mixture.matrix import store
from jaxeb.solvers.mixture.progress import Limits

DENSE_METHODS = ("interior_point", "em")
MAX_ENTRIES = 2**28
MAX_INTERIOR_POINTS = 5_000

Search: TypeAlias = GridSearch | AtomSearch


def check_dense_size(method: str, units: int, points: int) -> None:
    if units * points > MAX_ENTRIES or (
        method == "interior_point" and points > MAX_INTERIOR_POINTS
    ):
        raise ValueError(
            f"{units:,} units by {points:,} points is too large for method={method!r}, which "
            "holds the whole matrix; use method='auto'"
        )


@runner.kernel("method", "size")
def solve_dense(
    search: Search, units: Units, limits: Limits, method: str, size: int | None
) -> Search:
    """Find the masses afresh from a uniform start: on a whole grid, or on `size` free atoms."""
    masses = search.masses[:size]
    allowed = jnp.ones(len(masses), bool) if size is None else masses > 0
    matrix = units.matrix or store(units, take(search.atoms(units), slice(size)))
    likelihood = matrix.likelihood * allowed[:, None]
    start = allowed / allowed.sum(dtype=float)
    if method == "em":
        masses, steps = em(likelihood, units.weights, start, limits.tolerance / 2, limits.max_steps)
    else:
        masses, steps = interior_point(
            likelihood, units.weights, units.used, start, 1.0, limits.max_steps
        )
    masses = pad(masses * allowed, len(search.masses), 0.0)
    return search.replace(masses=masses, progress=search.progress.replace(steps=steps))


def em(
    likelihood: Array, weights: Array, start: Array, target: Scalar, max_steps: Scalar
) -> tuple[Array, Array]:
    """Masses for `likelihood` (atoms by units) and the steps taken, stopping at D <= 1 + target."""

    def slopes(masses: Array) -> Array:
        return likelihood @ jnp.where(weights > 0, weights / (masses @ likelihood), 0.0)

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        masses, slope, steps = state
        return masses * slope, slopes(masses * slope), steps + 1

    first: tuple[Array, Array, Array] = start, slopes(start), jnp.asarray(0)
    masses, _, steps = lax.while_loop(
        lambda state: (state[1].max() > 1 + target) & (state[2] < max_steps), step, first
    )
    return masses / masses.sum(), steps
