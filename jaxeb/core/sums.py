"""Sums over the units, in the forms that XLA runs fastest."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxeb.core import shards
from jaxeb.core.blocks import bucket, on_cpu
from jaxeb.core.pytree import Array, Tree

# One array of units for each term, or one number for a term that is constant.
Rows = Sequence[Array]
Requests = Sequence[tuple[Any, ...]]

FEW_UNITS, BLOCK, CHUNKS = 2**14, 2**17, 2**6
MANY_TERMS = 6


def weighted_sum(weights: Array, rows: Any) -> Array:
    """`weights @ rows`. For a few rows it is arithmetic, which fuses with what follows."""
    if isinstance(rows, jax.Array) and len(rows) > MANY_TERMS:
        return weights @ rows
    return sum((weights[index] * row for index, row in enumerate(rows)), start=0.0)


def sums(requests: Callable[[Tree], Requests], units: Tree) -> list[Array]:
    """For each `(values,)`, `(values, rows)` or `(values, rows, rows)` that `requests` makes of the
    units, the sum of the values times each row or pair of rows: a number, a vector or a matrix.

    Units lie along the last axis of every array. Many are taken in blocks, because fresh memory
    costs more than the arithmetic.
    """
    count = max(np.shape(leaf)[-1:] for leaf in jax.tree.leaves(units))[0]
    blocks = math.gcd(count, bucket(count) // BLOCK or 1) if on_cpu() else 1
    if blocks == 1:
        return shards.total(_sum_all(requests(units)))

    def sum_block(index: Array) -> list[Array]:
        return _sum_all(requests(last_axis_block(units, index, count // blocks)))

    return shards.total([parts.sum(axis=0) for parts in lax.map(sum_block, jnp.arange(blocks))])


def last_axis_block(units: Tree, index: Array, size: int) -> Tree:
    """The `index`-th run of `size` units. Single numbers pass through."""

    def cut(leaf: Array) -> Array:
        return lax.dynamic_slice_in_dim(leaf, index * size, size, -1) if np.ndim(leaf) else leaf

    return jax.tree.map(cut, units)


def _sum_all(requests: Requests) -> list[Array]:
    results: list[Array] = [None] * len(requests)
    terms: list[Array] = []
    positions = {}
    for index, (values, *factors) in enumerate(requests):
        if any(not 0 < len(rows) <= MANY_TERMS for rows in factors):
            left, *right = (_matrix(rows, values.shape) for rows in factors)
            results[index] = (left * values) @ right[0].T if right else left @ values
            continue
        products, position = _products(*factors)
        if len(values) <= FEW_UNITS:
            # Short products stay in cache, and a batch of values shares them.
            results[index] = (_matrix(products, values.shape) @ values)[position]
        else:
            positions[index] = position + len(terms)
            terms += [values * product for product in products]
    totals: Array = _fused_sums(terms) if terms else None
    return [totals[positions[i]] if i in positions else r for i, r in enumerate(results)]


def _products(left: Any = None, right: Any = None) -> tuple[list[Array], np.ndarray]:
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
