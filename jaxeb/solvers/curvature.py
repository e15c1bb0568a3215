"""How far a loss is from a local minimum, in its own units, whatever those of its parameters."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxeb.core.pytree import Array

MAX_PARAMETERS = 2048
# With the Hessian's diagonal at 1, the curvatures of a direction without effect, and of a saddle.
FLAT, SADDLE = 1e-9, -0.01


def count_parameters(params: Any) -> int:
    return sum(np.size(leaf) for leaf in jax.tree.leaves(params))


def predicted_gain(loss: Any, params: Any) -> float:
    """What a Newton step would gain. It is infinite at a saddle or a maximum."""
    gradient, hessian = map(np.asarray, _derivatives(loss, params))
    if not (np.isfinite(gradient).all() and np.isfinite(hessian).all()):
        return np.inf
    diagonal = abs(np.diag(hessian))
    scale = np.where(diagonal > 1e-200, diagonal, 1.0) ** -0.5
    curvatures, directions = np.linalg.eigh(scale[:, None] * hessian * scale)
    if curvatures[0] < SADDLE:
        return np.inf
    return float(((scale * gradient) @ directions) ** 2 @ (0.5 / np.maximum(abs(curvatures), FLAT)))


@jax.jit
def _derivatives(loss: Any, params: Any) -> tuple[Array, Array]:
    flat, unravel = ravel_pytree(params)
    gradient, along = jax.linearize(jax.grad(lambda at: loss(unravel(at))), flat)
    return gradient, jax.lax.map(along, jnp.eye(len(flat)))
