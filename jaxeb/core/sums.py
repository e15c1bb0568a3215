"""Sums over the units, and their costliest terms, in the forms that XLA runs fastest."""

import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, Scalar, Tree, size_class
from jaxeb.core.blocks import block_rows, sum_blocks

# One array of units for each term, or one number for a term that is constant.
Rows = Sequence[Array]
Requests = Sequence[tuple[Any, ...]]

FEW_UNITS, CHUNKS = 2**14, 2**6
BLOCKS, SHORTEST_BLOCK = (
    8,
    2**10,
)  # into which a padded table is cut, so that its padding is skipped
MANY_TERMS = 6


def weighted_sum(weights: Array | Sequence[Scalar], rows: Any) -> Array:
    """`weights @ rows`. For a few rows it is arithmetic, which fuses with what follows."""
    if isinstance(rows, jax.Array) and len(rows) > MANY_TERMS:
        return jnp.asarray(weights) @ rows
    return cast(Array, sum((weights[at] * row for at, row in enumerate(rows)), start=0.0))


def central_value(values: Array) -> Array:
    """The median of a few of all the units' values. Taking it off protects their digits."""
    few = xp.sort(runner.gathered(values[:: max(1, len(values) // 32)]))
    return few[len(few) // 2]


def sums(
    requests: Callable[[Tree], Requests], units: Tree, used: Scalar | None = None
) -> list[Array]:
    """For each `(values,)`, `(values, rows)` or `(values, rows, rows)` that `requests` makes of the
    units, the sum of the values times each row or pair of rows: a number, a vector or a matrix.

    Units lie along the last axis of every array, and only the first `used` need count. Many are
    taken in blocks, because fresh memory costs more than the arithmetic.
    """
    count = max(np.shape(leaf)[-1:] for leaf in jax.tree.leaves(units))[0]
    size = count // math.gcd(count, size_class(count) // (4 * block_rows(2**40, 1)) or 1)
    if used is not None and count <= size:
        size = min(count, max(SHORTEST_BLOCK, count // BLOCKS))
    few = count <= (FEW_UNITS if used is None else SHORTEST_BLOCK)
    return runner.total(
        sum_blocks(lambda part: _sum_all(requests(part), few), units, size, used, axis=-1)
    )


def _sum_all(requests: Requests, few: bool) -> list[Array]:
    results: list[Any] = [None] * len(requests)
    terms: list[Array] = []
    positions = {}
    for index, (values, *factors) in enumerate(requests):
        if any(not 0 < len(rows) <= MANY_TERMS for rows in factors):
            left, *right = (_matrix(rows, values.shape) for rows in factors)
            results[index] = (left * values) @ right[0].T if right else left @ values
            continue
        products, position = _products(*factors)
        if few:
            # Short products stay in cache, and a batch of values shares them.
            results[index] = (_matrix(products, values.shape) @ values)[position]
        else:
            positions[index] = position + len(terms)
            terms += [values * product for product in products]
    if not terms:
        return results
    totals = _fused_sums(terms)
    return [totals[positions[i]] if i in positions else r for i, r in enumerate(results)]


def _products(left: Any = None, right: Any = None) -> tuple[list[Scalar], np.ndarray]:
    """The distinct products, and the position among them of each entry of the result."""
    if left is None:
        return [1.0], np.array(0)
    if right is None:
        return list(left), np.arange(len(left))
    first, second = np.indices((len(left), len(right)))
    if left is right:
        first, second = np.minimum(first, second), np.maximum(first, second)
    pairs, position = np.unique(first * len(right) + second, return_inverse=True)
    return [left[pair // len(right)] * right[pair % len(right)] for pair in pairs], position


def _matrix(rows: Any, shape: tuple[int, ...]) -> Array:
    if isinstance(rows, jax.Array):
        return rows
    return jnp.array([jnp.broadcast_to(row, shape) for row in rows], float).reshape(-1, *shape)


@jax.custom_jvp
def _fused_sums(terms: list[Array]) -> Array:
    # Threads share out the chunks, whose partial sums also keep more digits.
    chunks = CHUNKS if len(terms[0]) % CHUNKS == 0 and len(terms[0]) > CHUNKS**2 else 1
    terms = [term.reshape(chunks, -1) for term in terms]
    partial = lax.reduce(terms, [0.0] * len(terms), lambda a, b: list(map(jnp.add, a, b)), [1])
    return jnp.stack(partial).sum(axis=1)


_fused_sums.defjvps(lambda tangents, value, terms: jnp.stack([each.sum() for each in tangents]))


@jax.custom_jvp
def reciprocal(x: Array) -> Array:
    """Its derivatives and those of `log` share one division, the costliest step of a pass."""
    return 1 / x


@jax.custom_jvp
def log(x: Array) -> Array:
    return jnp.log(x)


reciprocal.defjvps(lambda tangent, value, x: -tangent * reciprocal(x) ** 2)
log.defjvps(lambda tangent, value, x: tangent * reciprocal(x))
