"""The optimality conditions of a mixture, on the atoms that have mass.

A point holds changes from the solver's answer: relative ones in the masses, and then those in
anything else that was fitted. The objective charges for the total mass, which makes it 1.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxeb.core.blocks import add_up_blocks, bucket, first_true
from jaxeb.core.pytree import Array, is_traced
from jaxeb.solvers.implicit import Conditions
from jaxeb.solvers.units import LOWEST_LOG, log_kernels

TRACED_SUPPORT = 256


def support(masses: Array, size: int) -> tuple[Array, Array]:
    """Where the masses are, and their values, which are NaN if there are more than `size`."""
    masses = jax.lax.stop_gradient(masses)
    index, filled = first_true(masses > 0, size)
    return index, masses[index] * filled * jnp.where(jnp.sum(masses > 0) > size, jnp.nan, 1.0)


def support_sizes(count: Array, most: int, smallest: int = 16) -> list[int]:
    """The room to make for `count` atoms. Under a trace, it is a choice among a few sizes."""
    if not is_traced(count):
        return [bucket(int(count), smallest)]
    return [*(size for size in (smallest, 3 * smallest) if 1.5 * size < most), most]


class OnSupport(Conditions):
    """`rows` have a unit axis, and `weights` count them. Spare slots have `masses` of 0."""

    rows: Any
    weights: Array
    masses: Array

    def likelihoods(self, point: Array, rows: Any) -> tuple[Array, Array]:
        """Atoms by units, and the log of the scale that was divided out of each unit."""
        raise NotImplementedError

    def masses_at(self, point: Array) -> Array:
        return self.masses * (1 + point[: len(self.masses)])

    def objective(self, point: Array) -> Array:
        masses = self.masses_at(point)

        def of_block(rows: Any, weights: Array) -> Array:
            likelihoods, log_scale = self.likelihoods(point, rows)
            return weights @ (masses.sum() - 1 - log_scale - jnp.log(masses @ likelihoods))

        return self.add_up(of_block)

    def jacobian(self, point: Array) -> Array:
        masses = self.masses_at(point)

        def of_block(rows: Any, weights: Array) -> Array:
            likelihoods = self.likelihoods(point, rows)[0]
            scores = self.masses[:, None] * likelihoods / (masses @ likelihoods)
            return scores * weights @ scores.T

        return self.add_up(of_block)

    def add_up(self, of_block: Callable[[Any, Array], Array]) -> Array:
        return add_up_blocks(of_block, self.rows, self.weights, len(self.masses))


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

    atoms: Any

    def atoms_at(self, point: Array) -> Any:
        return self.atoms

    def likelihoods(self, point: Array, rows: Any) -> tuple[Array, Array]:
        likelihoods, log_scale = scaled_exp(log_kernels(rows, self.atoms_at(point)))
        return likelihoods, log_scale + jax.vmap(type(rows).log_constant)(rows)


class OnFreeAtoms(OnGrid):
    def atoms_at(self, point: Array) -> Array:
        return self.atoms + point[len(self.masses) :]

    def jacobian(self, point: Array) -> Array:
        """An atom's position enters one term of each density, so two derivatives serve them all."""
        masses, ones = self.masses_at(point), jnp.ones_like(self.atoms)

        def of_block(rows: Any, weights: Array) -> Array:
            def with_slopes(atoms: Array) -> tuple[Array, Array]:
                return jax.jvp(lambda at: scaled_exp(log_kernels(rows, at))[0], (atoms,), (ones,))

            (values, slopes), (_, bends) = jax.jvp(with_slopes, (self.atoms_at(point),), (ones,))
            density = masses @ values
            scores = jnp.vstack([self.masses[:, None] * values, masses[:, None] * slopes]) / density
            # The mixed terms are left out: they are the slopes of D, which stay at 0.
            bend = jnp.append(0 * ones, masses * (bends @ (weights / density)))
            return scores * weights @ scores.T - jnp.diag(bend)

        return self.add_up(of_block)


def scaled_exp(logs: Array) -> tuple[Array, Array]:
    logs = jnp.where(logs == -jnp.inf, LOWEST_LOG, logs)
    top = jax.lax.stop_gradient(logs.max(axis=0))
    return jnp.exp(logs - top), top
