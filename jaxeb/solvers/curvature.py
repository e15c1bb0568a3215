"""How far a loss is from a local minimum, in its own units, whatever those of its parameters."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxeb.core.kernels import kernel
from jaxeb.core.pytree import Array

MAX_PARAMETERS = 2048
FLAT = 1e-9  # the curvature of a direction without effect, with the Hessian's diagonal at 1
PROBES = 2.0 ** np.arange(-4, 7)


def count_parameters(params: Any) -> int:
    return sum(np.size(leaf) for leaf in jax.tree.leaves(params))


def predicted_gain(loss: Any, params: Any) -> tuple[float, Any]:
    """What a Newton step would gain, or more if a probe does; and the best point probed, or None.

    Probes follow the most negative curvature, which may be a saddle's or only a flat ridge's.
    """
    gradient, hessian = map(np.asarray, _derivatives(loss, params))
    if not (np.isfinite(gradient).all() and np.isfinite(hessian).all()):
        return np.inf, None
    diagonal = abs(np.diag(hessian))
    scale = np.where(diagonal > 1e-200, diagonal, 1.0) ** -0.5
    curvatures, directions = np.linalg.eigh(scale[:, None] * hessian * scale)
    gain = float(((scale * gradient) @ directions) ** 2 @ (0.5 / np.maximum(abs(curvatures), FLAT)))
    if curvatures[0] > -FLAT:
        return gain, None
    (flat, unravel), direction = ravel_pytree(params), scale * directions[:, 0]
    # Lengths in nats, and in the parameters' own units.
    lengths = np.outer([1, -1], np.outer([1, 1 / abs(direction).max()], PROBES)).ravel()
    points = [unravel(np.asarray(flat) + length * direction) for length in np.append(0, lengths)]
    values = np.nan_to_num([evaluate(loss, point) for point in points], nan=np.inf)
    fall = values[0] - values.min()
    return max(gain, fall), points[values.argmin()] if fall > 0 else None


@kernel()
def evaluate(loss: Any, params: Any) -> Array:
    return loss(params)


@kernel()
def _derivatives(loss: Any, params: Any) -> tuple[Array, Array]:
    flat, unravel = ravel_pytree(params)
    gradient, along = jax.linearize(jax.grad(lambda at: loss(unravel(at))), flat)
    return gradient, jax.lax.map(along, jnp.eye(len(flat)))
