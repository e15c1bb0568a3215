"""A weighted sample of the units, on which a large problem is searched for basins."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxeb.core.arrays import Array
from jaxeb.core.blocks import block
from jaxeb.core.sums import weighted_sum
from jaxeb.solvers.variance.profile import Objective


def importance_sample(objective: Objective, size: int) -> Objective:
    """About `size` units: one from each stratum, weighted so that every sum stays unbiased.

    A unit that dominates some sum (an outlier, a very precise one, the only one with some term) is
    all but certain to be drawn. The draws are fixed, so a fit can be repeated.
    """
    units = len(objective.weights)
    # The number of units is a multiple of a large power of two.
    depth = math.gcd(units, 1 << max(units // size, 1).bit_length() - 1)
    if depth == 1:
        return objective
    strata = units // depth
    layers = depth if objective.used is None else -(-objective.used // strata)
    totals = jnp.stack(objective.sums(lambda units: [(each,) for each in _influences(units)]))
    shares = jnp.where(totals > 0, 1 / totals, 0.0)

    def draw(thresholds: Array) -> tuple[Array, ...]:
        """Each stratum's total score, and the unit with which it passes the threshold."""

        def add_layer(layer: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
            total, chosen, chosen_score = state
            score = weighted_sum(shares, _influences(block(objective, layer, strata, axis=-1)))
            before = (total <= thresholds) & (score > 0)
            return (
                total + score,
                jnp.where(before, layer, chosen),
                jnp.where(before, score, chosen_score),
            )

        start = (jnp.zeros(strata), jnp.zeros(strata, int), jnp.ones(strata))
        return lax.fori_loop(0, layers, add_layer, start)

    uniform = np.random.default_rng(0).random(strata)
    total, layer, score = draw(uniform * draw(jnp.zeros(strata))[0])
    chosen = layer * strata + jnp.arange(strata)
    sample = jax.tree.map(lambda leaf: leaf[..., chosen] if np.ndim(leaf) else leaf, objective)
    return sample.replace(weights=sample.weights * total / score, used=None)


def _influences(objective: Objective) -> list[Array]:
    counted, precision = objective.weights > 0, 1 / objective.noise
    varying = [row for row in objective.variance_terms if np.ndim(row)]
    leverage = sum(row**2 for row in objective.mean_terms)
    influences = (
        1.0,
        objective.weights * objective.noise**2,
        precision,
        objective.response**2,
        leverage,
        *varying,
        *(row * precision for row in varying),
    )
    return [jnp.where(counted, influence, 0.0) for influence in influences]
