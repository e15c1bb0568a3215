"""A primal-dual interior-point method for the mixing weights of a dense likelihood matrix.

It maximises sum_i w_i log g_i - sum_j p_j over p >= 0, with g = p @ L; the masses then sum to 1 by
themselves. With duals v for the units and z for the atoms, the conditions are

    v g = w,    L v + z = 1,    p z = 0,

which are bilinear, so that Mehrotra's predictor-corrector applies to both products.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxeb.core.arrays import Array, Scalar, select
from jaxeb.core.steps import within_bounds
from jaxeb.solvers.mixture.gram import gram

MAX_STEPS = 100
COMPLEMENTARITY = 1e-16
FEASIBILITY = 1e5  # times the complementarity
BOLD_STEPS = 22
STALENESS = 0.2  # the relative change in any unit's scale that renews the Gram matrix
RIDGE = 1e-14  # duplicate atoms make the Newton matrix singular


class Point(NamedTuple):
    masses: Array
    slack: Array
    duals: Array


class State(NamedTuple):
    point: Point
    density: Array
    scales: Array
    curvature: Array
    steps: Array
    going: Array


def interior_point(
    likelihood: Array,
    weights: Array,
    used: Scalar,
    start: Array,
    distance: Array | float,
    max_steps: Scalar,
    precision: Array | float = COMPLEMENTARITY,
) -> tuple[Array, Array]:
    """The optimal masses for `likelihood` (atoms by units), and the steps taken.

    `distance` in (0, 1] says how far `start` is thought to be from the optimum. The steps
    stop when the mean of p z falls to `precision`.
    """
    counted = weights > 0
    atoms = len(likelihood)

    def density(masses: Array) -> Array:
        return jnp.where(counted, masses @ likelihood, 1.0)

    def step(state: State) -> State:
        point, g = state.point, state.density
        masses, slack, duals = point
        # The Gram matrix is most of a step's cost, and near the optimum it hardly changes.
        scales, curvature = lax.cond(
            jnp.any(jnp.abs(duals / g - state.scales) > STALENESS * state.scales),
            lambda: (duals / g, gram(likelihood, duals / g, used)),
            lambda: (state.scales, state.curvature),
        )
        matrix = curvature + jnp.diag(slack / masses + RIDGE * jnp.diag(curvature))
        factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
        mean_product = jnp.mean(masses * slack)

        def newton(atom_target: Array, unit_target: Array) -> tuple[Point, Array, Array]:
            right = likelihood @ (unit_target / g) - 1 + atom_target / masses
            d_masses = jax.scipy.linalg.cho_solve((factor, True), right)
            d_g = d_masses @ likelihood
            d_slack = (atom_target - slack * d_masses) / masses - slack
            d_duals = jnp.where(counted, unit_target / g - scales * d_g - duals, 0.0)
            fastest_fall = jnp.maximum(
                jnp.maximum(-d_masses / masses, -d_slack / slack).max(),
                (-d_duals / jnp.where(counted, duals, 1.0)).max(),
            )
            return Point(d_masses, d_slack, d_duals), d_g, fastest_fall

        guess, guess_g, fall = newton(jnp.zeros(atoms), weights)
        size = within_bounds(fall)
        reached = jnp.mean((masses + size * guess.masses) * (slack + size * guess.slack))
        centring = (reached / mean_product) ** 3 * mean_product
        change, _, fall = newton(
            centring - size * guess.masses * guess.slack, weights - size * guess.duals * guess_g
        )
        # Steps almost to the boundary can cycle, so a solve that drags on takes shorter ones.
        size = within_bounds(fall, jnp.where(state.steps < BOLD_STEPS, 0.995, 0.8))
        moved = jax.tree.map(lambda value, delta: value + size * delta, point, change)
        g = density(moved.masses)
        infeasibility = abs(likelihood @ (weights / g) + moved.slack - 1).max()
        product = jnp.mean(moved.masses * moved.slack)
        unfinished = (product > precision) | (infeasibility > FEASIBILITY * precision)
        sound = jnp.isfinite(infeasibility)
        going = sound & unfinished & (product > 1e-24)
        return State(select(sound, moved, point), g, scales, curvature, state.steps + 1, going)

    masses = (1 - distance) * start + distance / atoms
    g = density(masses)
    duals = weights / g
    slack = jnp.maximum(1 - likelihood @ duals, 0.0) + distance
    no_curvature = jnp.zeros_like(g), jnp.zeros((atoms, atoms))
    state = State(Point(masses, slack, duals), g, *no_curvature, jnp.asarray(0), jnp.asarray(True))
    max_steps = jnp.minimum(max_steps, MAX_STEPS)
    state = lax.while_loop(lambda state: state.going & (state.steps < max_steps), step, state)
    point, steps = state.point, state.steps

    # An outlier's atom has a tiny mass, so atoms are judged by the share that any unit gives them.
    share = point.masses * jnp.where(counted, likelihood / density(point.masses), 0.0).max(axis=1)
    masses = jnp.where(
        share > jnp.minimum(0.1 * point.slack, 10 * precision**0.5), point.masses, 0.0
    )
    return masses / masses.sum(), steps
