"""The optimality conditions of a mixture, on the atoms that have mass.

A point holds changes from the solver's answer: relative ones in the masses, and then those in
anything else that was fitted. The objective charges for the total mass, which makes it 1.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxeb.core import runner, xp
from jaxeb.core.arrays import LOWEST_LOG, Array, Scalar, Tree
from jaxeb.core.blocks import map_row_blocks, sum_rows
from jaxeb.core.fast_exp import capped_exp
from jaxeb.reduce.protocols import Likelihoods
from jaxeb.solvers.convergence import gap_tolerance
from jaxeb.solvers.implicit import Conditions, minimum, solution
from jaxeb.solvers.mixture.passes import log_kernels

TRACED_SUPPORT = 256


def capacity_for(masses: Array, max_atoms: int | None) -> runner.Capacity:
    most = min(len(masses), max(TRACED_SUPPORT, 2 * (max_atoms or 0)))
    return runner.Capacity.of(xp.count_nonzero(runner.values_of(masses)), most)


def support(masses: Array, size: int) -> tuple[Array, Array]:
    """Where the masses are, and their values, which are NaN if there are more than `size`."""
    masses = jax.lax.stop_gradient(masses)
    index, filled = xp.first_true(masses > 0, size)
    return index, masses[index] * filled * jnp.where(jnp.sum(masses > 0) > size, jnp.nan, 1.0)


class OnSupport(Conditions):
    """`rows` have a unit axis, and `weights` count them. Spare slots have `masses` of 0."""

    rows: Any
    weights: Array
    masses: Array

    def likelihoods(self, point: Array, rows: Any) -> tuple[Array, Array]:
        """Atoms by units, and the log of the scale that was divided out of each unit."""
        raise NotImplementedError

    def headroom(self) -> Array:
        """How far each coordinate may fall. It is 0 for those that cannot move."""
        return 1.0 * (self.masses > 0)

    def follow(self, slack: Scalar | None = None) -> tuple[Array, Array]:
        """The point and the log-likelihood, as functions of the inputs."""
        headroom, slack = self.headroom(), slack or gap_tolerance(self.weights.sum())
        point = solution(self, jnp.zeros_like(headroom), headroom, slack)
        return point, -minimum(self, point)

    def masses_at(self, point: Array) -> Array:
        return self.masses * (1 + point[: len(self.masses)])

    def objective(self, point: Array) -> Array:
        masses = self.masses_at(point)

        def of_block(rows: Any, weights: Array) -> Array:
            likelihoods, log_scale = self.likelihoods(point, rows)
            return weights @ (masses.sum() - 1 - log_scale - jnp.log(masses @ likelihoods))

        return self.add_up(of_block)

    def residual(self, point: Array) -> Array:
        return self.add_up(lambda rows, weights: self._local(point, rows, weights)[0])

    def expansion(self, point: Array) -> tuple[Array, Array]:
        return self.add_up(functools.partial(self._local, point))

    def posterior_means(self, point: Array, values: Array, missing: Array) -> Array:
        masses = self.masses_at(point)
        # Measured from their mean, the values keep their digits.
        centre = jax.lax.stop_gradient(masses @ values)
        moments = masses * (values - centre)

        def of_block(rows: Any) -> Array:
            likelihoods = self.likelihoods(point, rows)[0]
            return moments @ likelihoods / (masses @ likelihoods)

        means = map_row_blocks(of_block, self.rows, len(masses))[: len(missing)]
        return centre + jnp.where(missing, moments.sum(), means)

    def _local(self, point: Array, rows: Any, weights: Array) -> tuple[Array, Array]:
        """One block's share of the residual and of the Jacobian."""
        likelihoods = self.likelihoods(point, rows)[0]
        density = self.masses_at(point) @ likelihoods
        gram = likelihoods * (weights / density**2) @ likelihoods.T
        excess = weights.sum() - likelihoods @ (weights / density)
        sizes = jnp.asarray(self.masses)
        return self.masses * excess, jnp.outer(sizes, sizes) * gram

    def add_up(self, of_block: Callable[[Any, Array], Tree]) -> Tree:
        return sum_rows(of_block, self.rows, self.weights, len(self.masses))


class OnColumns(OnSupport):
    """`rows` are a user's likelihoods."""

    def likelihoods(self, point: Array, rows: Array) -> tuple[Array, Array]:
        scale = jax.lax.stop_gradient(rows.max(axis=1))
        # A unit that is impossible can only have a weight of 0.
        possible = scale > 0
        log_scale = jnp.where(possible, jnp.log(scale), LOWEST_LOG)
        return jnp.where(possible, rows.T / jnp.where(possible, scale, 1.0), 1.0), log_scale


class OnLogColumns(OnSupport):
    """`rows` are a user's log-likelihoods."""

    def likelihoods(self, point: Array, rows: Array) -> tuple[Array, Array]:
        return scaled_exp(rows.T)


class OnGrid(OnSupport):
    """`rows` have `log_kernel(theta)` and `log_constant()` for one unit."""

    atoms: Any  # of the kind that the rows take as theta

    def atoms_at(self, point: Array) -> Any:
        return self.atoms

    def likelihoods(self, point: Array, rows: Likelihoods) -> tuple[Array, Array]:
        likelihoods, log_scale = scaled_exp(log_kernels(rows, self.atoms_at(point)))
        return likelihoods, log_scale + jax.vmap(type(rows).log_constant)(rows)


class OnFreeAtoms(OnGrid):
    """A position is measured away from the nearer end of the support, which is then its bound."""

    def headroom(self) -> Array:
        nearest = jnp.abs(self.atoms - jnp.array(self.rows.support)[:, None]).min(axis=0)
        return jnp.append(super().headroom(), jnp.where(self.masses > 0, nearest, 0.0))

    def atoms_at(self, point: Array) -> Array:
        return self.atoms + self._inward() * point[len(self.masses) :]

    def _inward(self) -> Array:
        low, high = self.rows.support
        return jnp.where(self.atoms - low <= high - self.atoms, 1.0, -1.0)

    def _local(self, point: Array, rows: Likelihoods, weights: Array) -> tuple[Array, Array]:
        # A position enters one term of each density, so one direction serves all the atoms.
        def with_slopes(atoms: Array) -> tuple[Array, Array]:
            return jax.jvp(lambda at: scaled_exp(log_kernels(rows, at))[0], (atoms,), inward)

        masses, inward = self.masses_at(point), (self._inward(),)
        (values, slopes), (_, bends) = jax.jvp(with_slopes, (self.atoms_at(point),), inward)
        density, both = masses @ values, jnp.vstack([values, slopes])
        ratios, sizes = weights / density, jnp.append(self.masses, masses)
        residual = sizes * jnp.append(weights.sum() - values @ ratios, -slopes @ ratios)
        gram = jnp.outer(sizes, sizes) * (both * (ratios / density) @ both.T)
        # The mixed terms are left out: they are the slopes of D, which stay at 0.
        return residual, gram - jnp.diag(jnp.append(0 * masses, masses * (bends @ ratios)))


def scaled_exp(logs: Array) -> tuple[Array, Array]:
    logs = jnp.where(logs == -jnp.inf, LOWEST_LOG, logs)
    top = jax.lax.stop_gradient(logs.max(axis=0))
    return capped_exp(logs - top), top
