"""The one standard error that rules built on Tweedie's formula need."""

from typing import Any

import numpy as np

from jaxeb.core.findings import enforce
from jaxeb.core.places import namespace
from jaxeb.core.pytree import Array
from jaxeb.core.transforms import on_host
from jaxeb.data.normal import NormalData, require_normal

SAME = 1e-9  # standard errors that were computed may differ by rounding


def common_error(data: NormalData, user: str, fitted: Any = None) -> Array:
    """The units' standard error, which must equal `fitted` if that is given.

    It is NaN if traced units turn out to differ or to be invalid.
    """
    require_normal(data, user)
    data = on_host(data)
    xp, missing = namespace(data.estimate, data.se, fitted), data.missing()
    se = xp.asarray(data.se)[xp.argmin(missing)] if fitted is None else fitted
    same = missing | (abs(xp.where(missing, 0.0, data.se) - se) <= SAME * se)
    rule = "one standard error for all units (eb.npmle takes any)"
    enforce({f"{user} needs {rule if fitted is None else 'the standard error of its fit'}": same})
    return se * xp.where((same & data.valid()).all(), 1.0, np.nan)


def known_estimates(data: NormalData) -> Array:
    """The estimates, with NaN for every unit without information."""
    data = on_host(data)
    return namespace(data.estimate, data.se).where(data.missing(), np.nan, data.estimate)
