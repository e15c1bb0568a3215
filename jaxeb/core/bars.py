"""Progress bars. Import this before NumPyro, which would meet the same warning."""

import warnings

from tqdm import TqdmWarning

with warnings.catch_warnings():
    # In a notebook without widgets, tqdm warns and then draws a text bar, which serves as well.
    warnings.simplefilter("ignore", TqdmWarning)
    from tqdm.auto import tqdm

__all__ = ["tqdm"]
