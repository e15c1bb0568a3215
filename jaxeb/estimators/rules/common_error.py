"""The one standard error that rules built on Tweedie's formula need."""

import numpy as np

from jaxeb.core import xp
from jaxeb.core.arrays import Array, nan_unless
from jaxeb.core.findings import enforce
from jaxeb.families.base import require_normal
from jaxeb.families.normal import NormalData

SAME = 1e-9  # standard errors that were computed may differ by rounding


def common_error(data: NormalData, user: str, fitted: Array | None = None) -> Array:
    """The units' standard error, which must equal `fitted` if that is given.

    It is NaN if traced units turn out to differ or to be invalid.
    """
    require_normal(data, user)
    missing = data.missing()
    se = xp.index(data.se, xp.argmin(missing)) if fitted is None else fitted
    same = missing | (abs(xp.where(missing, 0.0, data.se) - se) <= SAME * se)
    rule = "one standard error for all units (eb.npmle takes any)"
    enforce({f"{user} needs {rule if fitted is None else 'the standard error of its fit'}": same})
    return se * nan_unless((same & data.valid()).all())


def known_estimates(data: NormalData) -> Array:
    """The estimates, with NaN for every unit without information."""
    return xp.where(data.missing(), np.nan, data.estimate)
