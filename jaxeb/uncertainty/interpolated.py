"""Summaries of very many normal units under one prior, which vary smoothly with estimate and se.

Units are grouped into cells of (estimate, log se). A crowded cell is served by a polynomial through
a few exact values, if its highest coefficients are small. The rest try finer cells, and are then
computed one by one.
"""

import functools
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import chebyshev

from jaxeb.core import runner
from jaxeb.core.arrays import Array, take
from jaxeb.core.devices import is_traced
from jaxeb.core.runner.programs import is_hosted
from jaxeb.families.base import Data, is_normal
from jaxeb.families.normal import NormalData
from jaxeb.priors.posterior import Posterior, Summary
from jaxeb.uncertainty.left_out import SmoothNormals

MANY, CHUNK, CROWDED = 2**14, 2**20, 40
CACHED = 2**12  # units whose polynomials are evaluated together
SIZES = 0.5, 0.125  # of a cell: in standard errors, and half that in their logs
TOLERANCE = 1e-3  # of a summary's range within the cell
DEGREE, LEVELS = 4, 2**12
_NODES = chebyshev.chebpts2(DEGREE + 1)
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, DEGREE))


class Interpolated(Posterior):
    def _summarise(self, summary: Summary, each: Array | None = None, shared: Any = None) -> Array:
        if type(prior := self.prior) is SmoothNormals and is_traced(prior.weights):
            # A traced fit has slots for many more components than it uses.
            capacity = runner.Capacity.of(jnp.count_nonzero(prior.weights), len(prior.weights))
            return capacity.run(functools.partial(_within, summary), prior, self.data, each, shared)
        plain = each is None and is_normal(self.data) and is_hosted(self.data)
        if not plain or len(self.data) <= MANY or jax.tree.leaves(self.prior.split()[1]):
            return super()._summarise(summary, each, shared)

        def exact(units: NormalData) -> np.ndarray:
            posterior = Posterior.unchecked(prior=self.prior, data=units)
            return np.moveaxis(np.asarray(posterior._summarise(summary, None, shared)), -1, 0)

        data = cast(NormalData, self.data)
        values = np.empty((len(data), *exact(take(data, slice(MANY // 8))).shape[1:]))
        for start in range(0, len(data), CHUNK):
            _fill(values[start : start + CHUNK], exact, take(data, slice(start, start + CHUNK)))
        return np.moveaxis(values, 0, -1)


def _within(summary: Summary, size: int, prior: SmoothNormals, data: Data, *others: Any) -> Array:
    return Posterior.unchecked(prior=prior.trimmed(size), data=data)._summarise(summary, *others)


def _fill(values: np.ndarray, exact: Callable[[NormalData], np.ndarray], data: NormalData) -> None:
    left = np.ones(len(data), bool)
    for size in SIZES:
        rows = np.flatnonzero(left & ~data.missing())
        served, found = _interpolate(exact, take(data, rows), size)
        values[rows[served]], left[rows[served]] = found.reshape(-1, *values.shape[1:]), False
    if left.any():
        values[left] = exact(take(data, left))


def _interpolate(
    exact: Callable[[NormalData], np.ndarray], units: NormalData, size: float
) -> tuple[np.ndarray, np.ndarray]:
    """The units that polynomials serve, and their values."""
    import pandas as pd

    nothing = np.zeros(0, int), np.zeros(0)
    if len(units) < CROWDED:
        return nothing
    origin, unit = np.median(units.estimate[:: len(units) // 32]), units.se.min()
    up = np.log(units.se / unit) / (size / 2)
    level = np.floor(up)
    length = size * unit * np.exp(level * size / 2)
    across = (units.estimate - origin) / length
    step = np.floor(across)
    if abs(step).max() > 2**53 / LEVELS / 2 or level.max() >= LEVELS:
        return nothing
    cell, codes = pd.factorize((step * LEVELS + level).astype(int))
    crowded = np.bincount(cell) >= CROWDED
    if not crowded.any():
        return nothing

    steps, levels = np.divmod(codes[crowded, None, None], LEVELS)
    places = (_NODES + 1) / 2
    estimate = origin + (steps + places[:, None]) * size * unit * np.exp(levels * size / 2)
    estimate, se = np.broadcast_arrays(estimate, unit * np.exp((levels + places) * size / 2))
    table = exact(NormalData.unchecked(estimate=estimate.ravel(), se=se.ravel())).reshape(
        *se.shape, -1
    )
    with np.errstate(invalid="ignore"):
        # Measured from one corner, a constant is exact.
        corner = table[:, 0, 0]
        coefficients = np.einsum(
            "ai,bj,cijk->cabk",
            *[_TO_COEFFICIENTS] * 2,
            table - corner[:, None, None],
            optimize=True,
        )
        error = abs(coefficients[:, -1]).sum(axis=1) + abs(coefficients[:, :, -1]).sum(axis=1)
        smooth = (error <= TOLERANCE * np.ptp(table, axis=(1, 2))).all(axis=-1)

    slot = np.full(len(codes), -1)
    slot[np.flatnonzero(crowded)[smooth]] = np.flatnonzero(smooth)
    served = np.flatnonzero(slot[cell] >= 0)
    own, x, y = slot[cell[served]], 2 * (across - step)[served] - 1, 2 * (up - level)[served] - 1
    # With the units on the last axis, each step of the sum is one short pass that stays in cache.
    coefficients, found = np.moveaxis(coefficients, 0, -1).copy(), corner[own]
    for start in range(0, len(served), CACHED):
        part = slice(start, start + CACHED)
        in_x, in_y = (chebyshev.chebvander(each[part], DEGREE).T for each in (x, y))
        terms = np.einsum("abkn,an->bkn", coefficients.take(own[part], -1), in_x)
        found[part] += np.einsum("bkn,bn->nk", terms, in_y)
    return served, found
