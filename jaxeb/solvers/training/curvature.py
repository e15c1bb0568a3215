"""How far a loss is from a local minimum, in its own units, whatever those of its parameters."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxeb.core import runner
from jaxeb.core.arrays import Array

MAX_PARAMETERS, MAX_CORRECTIONS = 2048, 6
FLAT = 1e-9  # the curvature of a direction without effect, with the Hessian's diagonal at 1
PROBES = 2.0 ** np.arange(-4, 7)

Params: TypeAlias = Any  # whatever pytree of arrays the user's model takes


def count_parameters(params: Params) -> int:
    return sum(np.size(leaf) for leaf in jax.tree.leaves(params))


def predicted_gain(loss: Callable[[Params], Array], params: Params) -> tuple[float, Params | None]:
    """What a Newton step would gain, or more if a probe does; and the best point probed, or None.

    Probes follow the most negative curvature, which may be a saddle's or only a flat ridge's.
    """
    gradient, hessian = map(np.asarray, _derivatives(loss, params))
    if not (np.isfinite(gradient).all() and np.isfinite(hessian).all()):
        return np.inf, None
    scale, curvatures, directions = _spectrum(hessian)
    gain = _newton(gradient, scale, curvatures, directions)[0]
    if curvatures[0] > -FLAT:
        return gain, None
    (flat, unravel), direction = ravel_pytree(params), scale * directions[:, 0]
    # Lengths in nats, and in the parameters' own units.
    lengths = np.outer([1, -1], np.outer([1, 1 / abs(direction).max()], PROBES)).ravel()
    points = [unravel(np.asarray(flat) + length * direction) for length in np.append(0, lengths)]
    values = np.nan_to_num([evaluate(loss, point) for point in points], nan=np.inf)
    fall = values[0] - values.min()
    return max(gain, fall), points[values.argmin()] if fall > 0 else None


def corrected(
    loss: Callable[[Params], Array],
    surrogate: Callable[[Params], Array],
    params: Params,
    tolerance: Array | float,
) -> tuple[Params, float, float, int] | None:
    """From a minimum of a cheap `surrogate`, the parameters, value, gap and steps at one of `loss`.

    Newton's method takes the real gradient and the surrogate's curvature. None if it stalls.
    """
    spectrum, lowest = _spectrum(np.asarray(_derivatives(surrogate, params)[1])), np.inf
    flat, unravel = ravel_pytree(params)
    for steps in range(MAX_CORRECTIONS):
        value, gradient = map(np.asarray, _slope(loss, params := unravel(flat)))
        if not value < lowest:
            break
        gain, step = _newton(gradient, *spectrum)
        if gain <= tolerance:
            return params, float(value), gain, steps
        flat, lowest = np.asarray(flat) + step, float(value)
    return None


def _spectrum(hessian: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The scales that make the diagonal 1, and the curvatures and their directions in those."""
    diagonal = abs(np.diag(hessian))
    scale = np.where(diagonal > 1e-200, diagonal, 1.0) ** -0.5
    return scale, *np.linalg.eigh(scale[:, None] * hessian * scale)


def _newton(
    gradient: np.ndarray, scale: np.ndarray, curvatures: np.ndarray, directions: np.ndarray
) -> tuple[float, np.ndarray]:
    """The gain, and the step."""
    slopes = (scale * gradient) @ directions
    lengths = slopes / np.maximum(abs(curvatures), FLAT)
    return float(slopes @ lengths / 2), -scale * (directions @ lengths)


@runner.kernel()
def _slope(loss: Callable[[Params], Array], params: Params) -> tuple[Array, Array]:
    value, gradient = jax.value_and_grad(loss)(params)
    return value, ravel_pytree(gradient)[0]


@runner.kernel()
def evaluate(loss: Callable[[Params], Array], params: Params) -> Array:
    return loss(params)


@runner.kernel()
def _derivatives(loss: Callable[[Params], Array], params: Params) -> tuple[Array, Array]:
    flat, unravel = ravel_pytree(params)
    gradient, along = jax.linearize(jax.grad(lambda at: loss(unravel(at))), flat)
    return gradient, jax.lax.map(along, jnp.eye(len(flat)))
