"""Fewer rows of a family's data, each with the number of units that it stands for."""

import jax
import numpy as np

from jaxeb.core import runner, xp
from jaxeb.core.arrays import LARGEST_STEP, Array, Scalar, nan_unless, take
from jaxeb.core.findings import enforce
from jaxeb.reduce.cells import reduce
from jaxeb.reduce.protocols import AnyFamily, Family
from jaxeb.reduce.units import Units

FEW, TRACED_FEW = 1024, 4096
FINE = 0.7  # the coarseness of stand-ins whose fit should need little correction


def peaks(rows: Family) -> tuple[Array, Array]:
    """The location and the width of each unit's likelihood."""
    location, width = runner.map_units(_peak, rows)
    enforce({"the log-likelihood must have a finite maximum": xp.isfinite(location).all()})
    return location, width


def distinct(rows: Family) -> tuple[np.ndarray, np.ndarray]:
    """A row of each distinct observation, and which of those each row equals."""
    columns = np.stack(jax.tree.leaves(rows))
    order = np.lexsort(columns)
    fresh = np.append(True, np.diff(columns[:, order]).any(axis=0))
    group = np.empty_like(order)
    group[order] = np.cumsum(fresh) - 1
    return order[fresh], group


def counted_rows(data: AnyFamily, weights: Scalar) -> tuple[AnyFamily, np.ndarray]:
    """The rows that have information and weight, with equal counts merged, and their weights."""
    data, weights = runner.read((data, weights))
    counts = np.asarray(weights * ~data.missing(), float)
    rows, counts = take((data, counts), slice(None) if counts.all() else counts > 0)
    if not data.whole:
        return rows, counts
    first, group = distinct(rows)
    return take(rows, first), np.bincount(group, counts)


def few_rows(rows: AnyFamily, counts: Array, fine: bool = False) -> tuple[AnyFamily, Array]:
    """The rows' stand-ins: about a thousand, or if `fine` as many as small cells need.

    Their counts are NaN if a trace has too few slots for them.
    """
    budget = runner.budget((rows, counts), eager=FEW, traced=TRACED_FEW)
    if len(rows) <= budget:
        return rows, counts
    if len(rows) > runner.budget((rows, counts), eager=LARGEST_STEP, traced=len(rows)):
        # In parts first, which bounds the memory.
        parts = (
            take((rows, counts), slice(at, at + LARGEST_STEP))
            for at in range(0, len(rows), LARGEST_STEP)
        )
        reduced = [few_rows(*part, fine=True) for part in parts]
        rows, counts = jax.tree.map(lambda *leaves: np.concatenate(leaves), *reduced)
    units = Units.of(rows, counts / counts.sum(), *peaks(rows))
    few, _, _, complete = (
        reduce(units, len(rows), FINE) if fine else reduce(units, budget, growth=2.0)
    )
    return runner.kept(
        few.weights > 0, (few.rows, few.weights * counts.sum() * nan_unless(complete))
    )


def even_sample(counts: Array, size: int) -> Array:
    """The rows at `size` even steps of weight, for units that have no peaks to be sorted by."""
    passed = xp.cumsum(counts)
    return xp.minimum(
        xp.searchsorted(passed, (np.arange(size) + 0.5) / size * passed[-1]), len(counts) - 1
    )


def _peak(unit: Family) -> tuple[Array, Array]:
    return unit.peak()
