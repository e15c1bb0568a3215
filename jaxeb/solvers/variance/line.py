"""The basins of a single component, which one sweep along it finds."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxeb.core import runner
from jaxeb.core.arrays import Array
from jaxeb.solvers.variance.basins import MAX_BASINS, Basins
from jaxeb.solvers.variance.box import BATCH
from jaxeb.solvers.variance.profile import Objective, expand

# In log(component + floor), where each unit's loss bends over a length of about 1.
SPACING, MAX_BATCHES = 0.4, 16
# How far the least prior variance goes, in squares of the largest response, which a residual can
# double. Past that an even loss only rises.
REACH, UNEVEN_REACH = 4.0, 1e4


def sweep_line(objective: Objective, floor: Array) -> Basins:
    """The minima of a cubic spline through values and slopes, and any end that it falls to."""
    term = objective.variance_terms[0] * (objective.weights > 0)
    ceiling = runner.highest((objective.response**2).max()) * (
        REACH if objective.even else UNEVEN_REACH
    )
    ceiling /= runner.lowest(jnp.where(term > 0, term, jnp.inf).min())
    length = jnp.log(4 + ceiling / floor[0])
    batches = jnp.clip(jnp.ceil(length / (SPACING * BATCH)), 1, MAX_BATCHES)
    batches = jnp.nan_to_num(batches, nan=1).astype(int)
    last = BATCH * batches - 1

    def point_at(place: Array) -> Array:
        return floor * jnp.expm1(place * length / last)

    def measure(place: Array) -> Array:
        local = expand(objective, point := point_at(place), exact=False)
        return jnp.append(local.value, local.gradient * (point + floor) * length / last)

    def add_batch(batch: Array, table: Array) -> Array:
        found = jax.vmap(measure)(batch * BATCH + jnp.arange(BATCH))
        return lax.dynamic_update_slice(table, found, (batch * BATCH, 0))

    blank = jnp.full((BATCH * MAX_BATCHES, 2), jnp.nan)
    values, slopes = lax.fori_loop(0, batches, add_batch, blank).T
    shares = _cubic_minima(jnp.diff(values), slopes[:-1], slopes[1:])
    places = jnp.append(jnp.arange(len(shares)) + shares, jnp.array([0, last]))
    depths = jnp.append(
        jnp.where(jnp.isnan(shares), jnp.nan, jnp.minimum(values[:-1], values[1:])),
        jnp.where(
            jnp.array([slopes[0] >= 0, slopes[last] < 0]), values[jnp.array([0, last])], jnp.nan
        ),
    )
    heights, order = lax.top_k(jnp.where(jnp.isnan(depths), -jnp.inf, -depths), MAX_BASINS)
    return Basins(point_at(places[order, None]), -heights)


def _cubic_minima(rise: Array, left: Array, right: Array) -> Array:
    """Where in (0, 1] a cubic with this rise and these end slopes has a minimum, or else NaN."""
    rise, left, right = jnp.array([rise, left, right]) / (
        jnp.abs(rise) + jnp.abs(left) + jnp.abs(right) + 1e-300
    )
    square, linear = 3 * (left + right - 2 * rise), 6 * rise - 4 * left - 2 * right
    root = jnp.sqrt(linear**2 - 4 * square * left)
    share = jnp.where(linear > 0, -2 * left / (linear + root), (root - linear) / (2 * square))
    # Where the slope turns upwards there is a minimum, whatever rounding says.
    turns = (left < 0) & (right >= 0)
    inside = jnp.where((share > 0) & (share <= 1), share, jnp.nan)
    return jnp.where(turns, jnp.clip(jnp.nan_to_num(share), 0, 1), inside)
