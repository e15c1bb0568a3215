"""A function on an interval, held as Chebyshev interpolants on panels, with their errors.

A few values per panel then give the function and its peaks everywhere, to about nine digits.
"""

import math

import jax.numpy as jnp
import numpy as np
from numpy.polynomial import chebyshev

from jaxeb.core.pytree import Array, Pytree

NODES = 24
CELLS = 64  # each panel is re-expanded as this many short Taylor polynomials
DEGREE = 5

_NODES = chebyshev.chebpts2(NODES)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_NODES, NODES - 1))
_TO_SLOPES = chebyshev.chebval(_NODES, chebyshev.chebder(_TO_SERIES))
_TO_TAYLOR = np.stack(
    [
        chebyshev.chebval(
            (2 * np.arange(CELLS) + 1) / CELLS - 1,
            chebyshev.chebder(_TO_SERIES, order, scl=1 / CELLS) / math.factorial(order),
        )
        for order in range(DEGREE + 1)
    ]
)


def nodes(edges: Array) -> Array:
    """Where to evaluate a function: one row per panel, ends included."""
    return jnp.minimum(
        edges[:-1, None] + jnp.diff(edges)[:, None] * (_NODES + 1) / 2, edges[1:, None]
    )


class Curve(Pytree):
    """Of the panels between `edges`, the first `count` are in use and the rest have no width."""

    edges: Array
    count: Array
    taylor: Array  # order by panel by cell
    errors: Array

    @classmethod
    def through(cls, edges: Array, count: Array, values: Array, smooth: bool = True) -> "Curve":
        """The interpolant of `values`, which were taken at `nodes(edges)`."""
        widths = jnp.diff(edges)[:, None]
        # Far from zero a node is rounded by a visible part of its panel: undo that to first order.
        actual = 2 * (nodes(edges) - edges[:-1, None]) / jnp.where(widths > 0, widths, 1.0) - 1
        values = values - (values @ _TO_SLOPES) * jnp.where(widths > 0, actual - _NODES, 0.0)
        values = jnp.where(jnp.arange(len(values))[:, None] < count, values, 0.0)
        # A smooth function's error is far below its series' last terms. At a kink those terms
        # can nearly cancel, and the error is many times their size.
        terms, factor = (2, 1) if smooth else (6, 2 * NODES)
        errors = factor * abs(values @ _TO_SERIES[-terms:].T).sum(axis=1)
        return cls(edges, count, jnp.einsum("pn,knc->kpc", values, _TO_TAYLOR), errors)

    @classmethod
    def zero(cls, panels: int) -> "Curve":
        taylor = np.zeros((DEGREE + 1, panels, CELLS))
        return cls(np.arange(panels + 1.0), np.int64(1), taylor, np.zeros(panels))

    def panel_of(self, points: Array) -> Array:
        return jnp.clip(jnp.searchsorted(self.edges, points) - 1, 0, self.count - 1)

    def __call__(self, points: Array) -> Array:
        panel = self.panel_of(points)
        left, right = self.edges[panel], self.edges[panel + 1]
        along = CELLS * (points - left) / (right - left)
        cell = jnp.clip(along, 0, CELLS - 1).astype(int)
        return _polynomial(self.taylor[:, panel, cell], 2 * (along - cell) - 1)

    def maxima(self) -> tuple[Array, Array]:
        """The position and height of the highest point in each cell, panel by cell."""
        orders = np.arange(1, DEGREE + 1)[:, None, None]
        slope = self.taylor[1:] * orders
        bend = slope[1:] * orders[:-1]
        offset = jnp.zeros_like(slope[0])
        for _ in range(2):
            rise, fall = _polynomial(slope, offset), -_polynomial(bend, offset)
            offset = jnp.clip(offset + rise / jnp.maximum(fall, 1e-100), -1, 1)
        along = (np.arange(CELLS) + (offset + 1) / 2) / CELLS
        positions = self.edges[:-1, None] + jnp.diff(self.edges)[:, None] * along
        return positions, _polynomial(self.taylor, offset)


def _polynomial(coefficients: Array, x: Array) -> Array:
    value = coefficients[-1]
    for order in reversed(range(len(coefficients) - 1)):
        value = value * x + coefficients[order]
    return value
