"""Grids of atoms: a user's points, or a number of them across the data."""

import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core.arrays import Array
from jaxeb.core.checks import as_count, as_floats
from jaxeb.core.findings import enforce
from jaxeb.families.base import Data
from jaxeb.priors.cells import MAX_CELLS, Cells
from jaxeb.reduce.rows import counted_rows
from jaxeb.solvers.mixture.problem import in_support, spanning_grid

MAX_GRID = 1_000_000
REACH, SPACING = 2.0, 0.5  # of a default grid, in standard errors


def checked_grid(grid: ArrayLike | None, data: Data) -> Array | int | None:
    if grid is None:
        return None
    if not isinstance(grid, list | tuple) and np.ndim(grid) == 0:
        grid = size = as_count("grid (a number of points)", grid, minimum=2)
    else:
        grid = as_floats("grid", grid)
        if grid.ndim != 1 or len(grid) == 0:
            raise ValueError(f"grid must be a list of points, but has shape {grid.shape}")
        low, high = data.support
        enforce({f"grid must be finite and lie in [{low:g}, {high:g}]": in_support(grid, data)})
        size = len(grid)
    if size > MAX_GRID:
        raise ValueError(f"grid has {size:,} points, and the limit is {MAX_GRID:,}; use grid=None")
    return grid


def concrete_grid(data: Data, grid: ArrayLike | None, weights: Array, fewest: int) -> Array:
    """The points that `grid` stands for. None is about `fewest` or more that resolve the units."""
    grid = checked_grid(grid, data)
    if isinstance(grid, int):
        return spanning_grid(data, weights, grid)
    if grid is not None:
        return grid
    cells = Cells.of(counted_rows(data, weights)[0], REACH, SPACING, fewest, MAX_CELLS)
    if cells is None:
        raise ValueError(
            f"the units are so precise, next to their spread, that {MAX_CELLS:,} points cannot "
            "resolve them; pass a grid, or use eb.npmle"
        )
    return cells.atoms
