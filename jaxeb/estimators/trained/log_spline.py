"""A prior whose log density is a penalised natural spline (Efron, 2016)."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from jaxeb.core import runner
from jaxeb.core.arrays import Array, Scalar
from jaxeb.core.checks import as_count, as_number, as_weights, require_concrete
from jaxeb.estimators.nonparametric.grid import concrete_grid
from jaxeb.estimators.trained.train import train
from jaxeb.families.base import Data, require_data
from jaxeb.priors.discrete import Discrete
from jaxeb.results.trained_fit import TrainedFit

FEWEST_POINTS = 100
ROUNDED_TIP = 1e-4  # of the penalty's cone, which has no slope at 0


@runner.host_entry
def log_spline(
    data: Data,
    grid: ArrayLike | None = None,
    df: int = 5,
    penalty: Scalar = 1.0,
    weights: ArrayLike | None = None,
) -> TrainedFit:
    """Fit a smooth prior on a grid, for any family.

    Args:
        data: The observations.
        grid: The points, or a number of them to space equally over the raw estimates. The default
            follows the units' precision, and the spline is then in the order of its points.
        df: The spline's degrees of freedom.
        penalty: The nats charged for each unit of the coefficients' length.
        weights: How many units each row stands for.
    """
    require_data(data)
    require_concrete("log_spline", data, grid, penalty, weights)
    df, penalty = as_count("df", df), as_number("penalty", penalty)
    if penalty < 0:
        raise ValueError(f"penalty must be at least 0; got {penalty}")
    points = np.unique(
        concrete_grid(data, grid, as_weights(weights, len(data), data.labels), FEWEST_POINTS)
    )
    if len(points) <= df:
        raise ValueError(f"df={df} needs a grid of over {df} distinct points; got {len(points)}")
    places = np.arange(len(points)) if grid is None else points
    model, cost = Partial(_prior, points, _natural_basis(places, df)), Partial(_length, penalty)
    return train(model, np.zeros(df) + 0.1, data, penalty=cost, weights=weights)


def _prior(points: Array, basis: Array, coefficients: Array) -> Discrete:
    return Discrete(points, jax.nn.softmax(basis @ coefficients))


def _length(price: Array, coefficients: Array) -> Array:
    return price * jnp.sqrt(coefficients @ coefficients + ROUNDED_TIP**2)


def _natural_basis(points: np.ndarray, df: int) -> np.ndarray:
    """The penalty depends on the basis. This one spans the cubic B-splines, bar the first, that are
    straight at both ends; its columns are centred and have length 1, as in deconvolveR."""
    from scipy.interpolate import BSpline

    places = (points - points[0]) / np.ptp(points)
    knots = np.pad(np.quantile(places, np.linspace(0, 1, df + 1)), 3, mode="edge")
    splines = BSpline(knots, np.eye(df + 3)[:, 1:], 3)
    straight = np.linalg.qr(splines([0.0, 1.0], nu=2).T, mode="complete").Q[:, 2:]
    basis = splines(places) @ straight
    basis -= basis.mean(axis=0)
    return basis / np.linalg.norm(basis, axis=0)
