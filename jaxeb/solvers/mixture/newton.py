"""Damped Newton steps on the positions and masses of the atoms together.

The problem is not concave in the positions, so this only polishes what a convex solve has found,
and the scan of D decides whether the result is the optimum.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxeb.core.arrays import LOWEST_LOG, Array, Scalar, select
from jaxeb.core.fast_exp import capped_exp
from jaxeb.reduce.units import Units
from jaxeb.solvers.mixture.gram import gram

MAX_STEPS = 15
STATIONARY = 1e-10
ROUNDING = 1e-14


class Iterate(NamedTuple):
    atoms: Array
    masses: Array
    objective: Array
    gradient: Array
    curvature: Array
    residual: Array


def polish(
    log_columns: Callable[[Array], Array],
    units: Units,
    atoms: Array,
    masses: Array,
    widths: Array,
    max_steps: Scalar,
) -> tuple[Array, Array, Array, Array]:
    """Better atoms and masses, their mean log density, and the steps taken.

    `log_columns` gives the log-likelihoods, atoms by units. Masses change by relative amounts and
    positions in `widths`, so the steps do not depend on units of measurement.
    """
    assert units.span is not None
    low, high = units.span
    count = len(atoms)

    def evaluate(atoms: Array, masses: Array) -> Iterate:
        def with_score(at: Array) -> tuple[Array, Array]:
            return jax.jvp(log_columns, (at,), (widths,))

        (log_likelihood, score), (_, bend) = jax.jvp(with_score, (atoms,), (widths,))
        log_joint = log_likelihood + jnp.log(masses)[:, None]
        top = jnp.maximum(log_joint.max(axis=0), LOWEST_LOG)
        joint = capped_exp(log_joint - top)
        density = jnp.where(units.weights > 0, joint.sum(axis=0), 1.0)
        share = joint / density
        pull = jnp.where(share > 0, share * score, 0.0)
        taken = share @ units.weights
        slope = pull @ units.weights
        hill = jnp.where(share > 0, share * (bend + score**2), 0.0) @ units.weights
        free = ~((atoms <= low) & (slope <= 0) | (atoms >= high) & (slope >= 0))
        gradient = jnp.concatenate([taken - masses, slope * free])
        # An atom in a valley of D is treated as on a hill, which keeps the matrix positive.
        curvature = gram(jnp.vstack([share, pull * free[:, None]]), units.weights, units.used)
        curvature += jnp.diag(jnp.concatenate([jnp.zeros(count), abs(hill)]))
        objective = units.weights @ jnp.where(units.weights > 0, top + jnp.log(density), 0.0)
        residual = jnp.max(abs(gradient) / _scales(masses))
        return Iterate(atoms, masses, objective, gradient, curvature, residual)

    def propose(best: Iterate, damping: Array) -> tuple[Array, Array]:
        matrix = best.curvature + jnp.diag(damping * _scales(best.masses))
        factor = lax.linalg.cholesky(jnp.asarray(matrix), symmetrize_input=False)
        growth, move = jnp.split(jax.scipy.linalg.cho_solve((factor, True), best.gradient), 2)
        masses = best.masses * jnp.maximum(1 + growth, 0.0)
        # Dividing by the growth makes each atom's first moment change linearly, as modelled.
        moved = jnp.clip(best.atoms + widths * move / jnp.maximum(1 + growth, 0.5), low, high)
        return moved, masses / masses.sum()

    def step(state: tuple[Iterate, Array, Array]) -> tuple[Iterate, Array, Array]:
        best, damping, steps = state
        trial = evaluate(*select(steps == 0, (atoms, masses), propose(best, damping)))
        accept = (steps == 0) | (trial.objective >= best.objective - ROUNDING)
        damping = jnp.where(
            accept, jnp.maximum(damping / 30, 1e-13), jnp.maximum(damping * 30, 1e-7)
        )
        return select(accept, trial, best), damping, steps + 1

    one = jnp.asarray(1.0, float)
    blank = Iterate(atoms, masses, one, jnp.zeros(2 * count), jnp.eye(2 * count), one)
    start: tuple[Iterate, Array, Array] = blank, 1e-9 * one, jnp.asarray(0)
    best, _, steps = lax.while_loop(
        lambda state: (
            (state[0].residual > STATIONARY) & (state[2] < jnp.clip(max_steps + 1, 1, MAX_STEPS))
        ),
        step,
        start,
    )
    atoms, theta_at = best.atoms, units.rows.theta_at
    for end, inward, bound in zip((low, high), (widths, -widths), units.rows.support, strict=True):
        # A rate of exactly zero means something that one of 1e-20 does not.
        near = abs(theta_at(end + inward) - theta_at(end)) * jnp.where(
            theta_at(end) == bound, 1e-4, 1e-8
        )
        atoms = jnp.where(abs(theta_at(atoms) - theta_at(end)) < near, end, atoms)
    return atoms, best.masses, best.objective, steps - 1


def _scales(masses: Array) -> Array:
    return jnp.tile(jnp.where(masses > 0, masses, 1.0), 2)
