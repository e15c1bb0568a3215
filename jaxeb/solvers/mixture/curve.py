"""A function on an interval, stored as Chebyshev interpolants on panels, with their errors.

A few values per panel then give the function and its peaks everywhere, to about nine digits.
"""

import math

import numpy as np
from numpy.polynomial import chebyshev

from jaxeb.core import xp
from jaxeb.core.arrays import Array, Scalar, pad
from jaxeb.core.pytree import Pytree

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
    return xp.minimum(
        edges[:-1, None] + (edges[1:] - edges[:-1])[:, None] * (_NODES + 1) / 2, edges[1:, None]
    )


class Curve(Pytree):
    """Of the panels between `edges`, the first `count` are in use and the rest have no width."""

    edges: Array
    count: Scalar
    taylor: Array  # order by panel by cell
    errors: Array

    @classmethod
    def through(cls, edges: Array, count: Scalar, values: Array, smooth: bool = True) -> "Curve":
        """The interpolant of `values`, which were taken at `nodes(edges)`."""
        widths = (edges[1:] - edges[:-1])[:, None]
        # Far from zero a node is rounded by a visible part of its panel: undo that to first order.
        actual = 2 * (nodes(edges) - edges[:-1, None]) / xp.where(widths > 0, widths, 1.0) - 1
        values = values - (values @ _TO_SLOPES) * xp.where(widths > 0, actual - _NODES, 0.0)
        values = xp.where(np.arange(len(values))[:, None] < count, values, 0.0)
        # A smooth function's error is far below its series' last terms. At a kink those terms
        # can nearly cancel, and the error is many times their size.
        terms, factor = (2, 1) if smooth else (6, 2 * NODES)
        errors = factor * abs(values @ _TO_SERIES[-terms:].T).sum(axis=1)
        return cls(edges, count, values @ _TO_TAYLOR, errors)

    @classmethod
    def zero(cls, panels: int) -> "Curve":
        taylor = np.zeros((DEGREE + 1, panels, CELLS))
        return cls(np.arange(panels + 1.0), np.int64(1), taylor, np.zeros(panels))

    def lengthened(self, panels: int) -> "Curve":
        """The same function, with slots for at least so many panels."""
        if panels <= len(self.errors):
            return self
        taylor = pad(self.taylor.swapaxes(0, 1), panels, 0.0).swapaxes(0, 1)
        return Curve(pad(self.edges, panels + 1), self.count, taylor, pad(self.errors, panels, 0.0))

    def panel_of(self, points: Array) -> Array:
        last = xp.minimum(self.count, len(self.errors)) - 1
        return xp.clip(xp.count_below(self.edges, points) - 1, 0, last)

    def __call__(self, points: Array) -> Array:
        panel = self.panel_of(points)
        left, right = xp.index(self.edges, panel), xp.index(self.edges, panel + 1)
        along = CELLS * (points - left) / (right - left)
        cell = xp.clip(xp.minimum(along, CELLS).astype(int), 0, CELLS - 1)
        return _polynomial(
            xp.index(self.taylor, (slice(None), panel, cell)), 2 * (along - cell) - 1
        )

    def maxima(self) -> tuple[Array, Array]:
        """The position and height of the highest point in each cell, panel by cell."""
        orders = np.arange(1, DEGREE + 1)[:, None, None]
        slope = self.taylor[1:] * orders
        bend = slope[1:] * orders[:-1]
        # Two Newton steps from the middle of the cell.
        offset = xp.clip(slope[0] / xp.maximum(-bend[0], 1e-100), -1, 1)
        rise, fall = _polynomial(slope, offset), -_polynomial(bend, offset)
        offset = xp.clip(offset + rise / xp.maximum(fall, 1e-100), -1, 1)
        along = (np.arange(CELLS) + (offset + 1) / 2) / CELLS
        positions = self.edges[:-1, None] + (self.edges[1:] - self.edges[:-1])[:, None] * along
        return positions, _polynomial(self.taylor, offset)


def _polynomial(coefficients: Array, x: Array) -> Array:
    value = coefficients[-1]
    for order in reversed(range(len(coefficients) - 1)):
        value = value * x + coefficients[order]
    return value
