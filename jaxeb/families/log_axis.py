"""Families of a positive parameter whose likelihoods have a steady width on the log scale."""

import numpy as np

from jaxeb.core import xp
from jaxeb.core.arrays import Array, Scalar
from jaxeb.families.base import Data


class OnLogAxis(Data):
    support = (0.0, np.inf)

    @staticmethod
    def theta_at(location: Array) -> Array:
        return xp.exp(location)

    @staticmethod
    def location_at(theta: Array) -> Array:
        return xp.log(theta)


class Logged(OnLogAxis):
    """Another family, seen on that axis."""

    inner: Data

    def log_kernel(self, theta: Array) -> Array:
        return self.inner.log_kernel(theta)

    def log_constant(self) -> Scalar:
        return self.inner.log_constant()

    def valid(self) -> Array:
        return self.inner.valid()

    def missing(self) -> Array:
        return self.inner.missing()

    def peak(self) -> tuple[Array, Array]:
        location, width = self.inner.peak()
        return xp.log(location), width / location


def suits_log_axis(data: Data, places: Array, widths: Array) -> bool:
    """Whether a family without an axis of its own has widths that grow with its peaks."""
    if data.support != OnLogAxis.support or type(data).theta_at is not Data.theta_at:
        return False
    return bool((places > 0).all() and np.std(np.log(widths / places)) < np.std(np.log(widths)))
