"""The likelihood matrix of a fixed grid: stored if it is small, else recomputed in blocks."""

import jax
import jax.numpy as jnp

from jaxeb.core import runner
from jaxeb.core.arrays import LOWEST_LOG, Array, length, take
from jaxeb.core.blocks import map_rows
from jaxeb.core.fast_exp import capped_exp
from jaxeb.core.pytree import Pytree
from jaxeb.reduce.protocols import Atoms
from jaxeb.reduce.units import Units
from jaxeb.solvers.mixture.passes import Support, log_kernels, slopes

STORED_ENTRIES = 2**22


class Stored(Pytree):
    """`likelihood` is points by units, with exp(`log_scale`) divided out of each unit."""

    likelihood: Array
    log_scale: Array
    weights: Array

    @staticmethod
    def of(log_likelihood: Array, weights: Array) -> "Stored":
        log_likelihood = jnp.where(weights > 0, log_likelihood, 0.0)
        log_scale = jnp.maximum(log_likelihood.max(axis=0), LOWEST_LOG)
        return Stored(capped_exp(log_likelihood - log_scale), log_scale, weights)

    @staticmethod
    def of_plain(likelihood: Array, weights: Array) -> "Stored":
        likelihood = jnp.where(weights > 0, likelihood, 1.0)
        scale = likelihood.max(axis=0)
        return Stored(likelihood / scale, jnp.log(scale), weights)

    def votes(self) -> Array:
        """The weight of the units that like each point best."""
        return jnp.where(self.likelihood > 1 - 1e-12, 1.0, 0.0) @ self.weights

    def columns(self, chosen: Array, lump: Array) -> Array:
        """The likelihoods at the `chosen` points and under the mixture `lump`, up to a scale."""
        return jnp.vstack([self.likelihood[chosen], lump @ self.likelihood])

    def slopes(self, masses: Array) -> tuple[Array, Array]:
        """D at every point, and the mean of log g."""
        density = jnp.where(self.weights > 0, masses @ self.likelihood, 1.0)
        mean_log_density = self.weights @ (jnp.log(density) + self.log_scale)
        return self.likelihood @ (self.weights / density), mean_log_density


class Streamed(Pytree):
    """The same operations, with nothing of size units by points in memory."""

    units: Units
    grid: Atoms

    def votes(self) -> Array:
        size = length(self.grid)
        best = map_rows(
            lambda row: jnp.argmax(jax.vmap(row.log_kernel)(self.grid)), self.units.rows, size
        )
        return jnp.zeros(size).at[best].add(self.units.weights)

    def columns(self, chosen: Array, lump: Array) -> Array:
        rows = self.units.rows
        log_scale, factor = Support.of(self.grid, lump).density(rows)
        logs = [log_kernels(rows, take(self.grid, chosen)), log_scale + jnp.log(factor)]
        return Stored.of(jnp.vstack(logs), self.units.weights).likelihood

    def slopes(self, masses: Array) -> tuple[Array, Array]:
        return slopes(self.units, Support.of(self.grid, masses), self.grid, len(masses))


@runner.kernel()
def store(units: Units, grid: Atoms) -> Stored:
    return Stored.of(log_kernels(units.rows, grid), units.weights)


def with_small_matrix(units: Units, grid: Atoms | None) -> Units:
    """Attach the matrix if it is small enough to be worth keeping."""
    if (
        grid is None
        or units.matrix is not None
        or len(units.weights) * length(grid) > STORED_ENTRIES
    ):
        return units
    return units.replace(matrix=store(units, grid))


def matrix_of(units: Units, grid: Atoms) -> Stored | Streamed:
    return Streamed(units, grid) if units.matrix is None else units.matrix


def grid_slopes(units: Units, grid: Atoms, masses: Array) -> tuple[Array, Array]:
    """D at every point of the grid, and the mean of log g."""
    return (
        Streamed(units, grid).slopes(masses)
        if units.matrix is None
        else _stored_slopes(units.matrix, masses)
    )


@runner.kernel()
def _stored_slopes(matrix: Stored, masses: Array) -> tuple[Array, Array]:
    return matrix.slopes(masses)
