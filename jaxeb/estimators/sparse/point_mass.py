"""A point mass and one slab, normal or Laplace, by marginal likelihood."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from jaxeb.core import runner
from jaxeb.core.arrays import Array, Scalar, pad, size_class
from jaxeb.estimators.sparse.common import Sample, Solved, fit_sparse
from jaxeb.estimators.trained.loss import Rows, minimise_shared
from jaxeb.families.base import Data
from jaxeb.families.normal import NormalData
from jaxeb.priors.mixture import Mixture
from jaxeb.priors.normal import Normal
from jaxeb.priors.slabs import Exponential
from jaxeb.reduce.units import FEWEST_ROWS
from jaxeb.results.sparse_fit import SparseFit
from jaxeb.solvers.training.rounds import Schedule

# The scan that chooses the start.
CENTRES, SCALES = 15, 24
LOGITS = np.linspace(-4, 8, 9)
MAX_STEPS = 1000

Family = Callable[[Scalar, Array, Array], Mixture]


def point_normal(
    data: Data, center: ArrayLike | None = None, weights: ArrayLike | None = None
) -> SparseFit:
    """Fit a prior under which each effect either equals `center`, or is normal about it.

    Args:
        data: Normal or Student observations.
        center: The null value, such as 0. None estimates it.
        weights: How many units each row stands for.
    """
    return fit_sparse("point_normal", NORMAL, data, center, weights)


def point_laplace(
    data: Data, center: ArrayLike | None = None, weights: ArrayLike | None = None
) -> SparseFit:
    """As `point_normal`, with the heavier tails of a Laplace distribution."""
    return fit_sparse("point_laplace", LAPLACE, data, center, weights)


def _normal(logit: Scalar, scale: Array, centre: Array) -> Mixture:
    components = Normal.unchecked(mean=centre, var=scale**2 * np.array([0.0, 1.0]))
    return Mixture.unchecked(
        weights=jax.nn.sigmoid(logit * np.array([1, -1])), components=components
    )


def _laplace(logit: Scalar, scale: Array, centre: Array) -> Mixture:
    weights = jax.nn.sigmoid(logit * np.array([1, -1, -1])) * np.array([1, 0.5, 0.5])
    return Mixture.unchecked(
        weights=weights, components=Exponential(centre, scale * np.array([0.0, 1, -1]))
    )


@functools.cache
def _model_of(family: Family) -> Callable[..., Mixture]:
    def model(unit: Array, params: Array) -> Mixture:
        return family(params[0], unit * jnp.exp(params[1]), unit * params[2:].sum())

    return model


def _null_penalty(units: Array, params: Array) -> Array:
    return -units * jax.nn.log_sigmoid(params[0])


def _solve(family: Family, sample: Sample, null_units: float) -> Solved:
    few, counts, centres = sample.few, sample.few_counts, sample.centres(CENTRES)
    unit = np.sqrt(counts.sum() / (counts @ few.se**-2))
    scales = np.geomspace(few.se.min() / 4, max(np.abs(few.estimate).max(), few.se.min()), SCALES)
    size = size_class(len(counts), FEWEST_ROWS)
    values = _scan(family, pad(few, size), pad(counts, size, 0.0), scales, centres)
    values = np.asarray(values) - null_units * np.log1p(np.exp(-LOGITS))
    centre, scale, logit = np.unravel_index(np.nanargmax(values), values.shape)
    start = np.array([LOGITS[logit], np.log(scales[scale] / unit), centres[centre] / unit])

    model = Partial(_model_of(family), unit)
    rows = Rows.of(sample.rows, sample.counts)
    penalty, start = Partial(_null_penalty, np.float64(null_units)), start[: 2 + sample.free]
    plan = Schedule(None, None, 0, MAX_STEPS, False)
    params, convergence, history = minimise_shared(model, penalty, rows, start, plan)
    params = runner.read(params)
    return Solved(
        runner.read(model(params)), unit * np.exp(params[1]), -history["loss"].min(), convergence
    )


@runner.kernel("family")
def _scan(family: Family, few: NormalData, counts: Array, scales: Array, centres: Array) -> Array:
    """The log-likelihood by centres, scales and the null's logits."""

    def at(centre: Array, scale: Array) -> Array:
        null = jax.vmap(lambda unit: unit.log_prob(centre))(few)
        slab = jax.vmap(family(-jnp.inf, scale, centre).log_marginal)(few)
        top, share = jnp.maximum(null, slab), jax.nn.sigmoid(LOGITS)[:, None]
        return (
            jnp.log(share * jnp.exp(null - top) + (1 - share) * jnp.exp(slab - top)) + top
        ) @ counts

    return jax.lax.map(lambda centre: jax.lax.map(functools.partial(at, centre), scales), centres)


NORMAL, LAPLACE = functools.partial(_solve, _normal), functools.partial(_solve, _laplace)
