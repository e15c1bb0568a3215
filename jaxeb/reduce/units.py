"""Weighted units, as the reduction and the mixture solvers see them."""

from typing import Any

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, Scalar, pad, size_class, take
from jaxeb.core.pytree import Pytree
from jaxeb.reduce.protocols import Likelihoods

# Fewer would save less time than another compilation costs.
FEWEST_ROWS = 256


class Units(Pytree):
    """Rows of data with weights that sum to 1. Only the first `used` rows have any weight.

    `rows` is a pytree with a unit axis, and with `log_kernel(theta)` for one unit. Where each
    likelihood has a single peak, `location` and `width` describe it on the axis that
    `rows.theta_at` maps to theta, and `span` is the range of the real units' peaks. `matrix` holds
    the likelihoods on a fixed grid, where those are stored.
    """

    rows: Any  # a family, a panel, or None beside a `matrix`
    weights: Array
    used: Scalar
    location: Array | None = None
    width: Array | None = None
    span: tuple[Array, Array] | None = None
    matrix: Any = None  # the solvers' `Stored`, which is a layer above

    @classmethod
    def of(
        cls,
        rows: Likelihoods | None,
        weights: Array,
        location: Array | None = None,
        width: Array | None = None,
    ) -> "Units":
        span = (
            None
            if location is None
            else (runner.lowest(location.min()), runner.highest(location.max()))
        )
        return cls(rows, weights, runner.highest(_rows_used(weights)), location, width, span)

    def resized(self, size: int) -> "Units":
        """With rows of no weight added, or taken off the end."""
        rows, location, width = pad(take((self.rows, self.location, self.width), slice(size)), size)
        return self.replace(
            rows=rows, weights=pad(self.weights[:size], size, 0.0), location=location, width=width
        )

    def in_one_piece(self) -> "Units":
        """All the units on one device, padded for the kernels that take them at once."""
        units = runner.whole(self)
        if units is not self:
            units = units.replace(used=_rows_used(units.weights))
        size = size_class(len(units.weights), FEWEST_ROWS)
        return units if size == len(units.weights) else units.resized(size)

    def without_peaks(self) -> "Units":
        return self.replace(location=None, width=None, span=None)


def _rows_used(weights: Array) -> Array:
    return len(weights) - xp.argmax(weights[::-1] > 0)
