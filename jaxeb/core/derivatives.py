"""Keeping derivatives away from a solver, and giving them back to its answer."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from jaxeb.core.pytree import Array, Tree, is_traced

HOLD_FIXED = "to hold it fixed, fit to jax.lax.stop_gradient(data)"


def held(tree: Tree) -> Tree:
    """The values alone. Under grad without jit they are concrete, so a solver can read them."""

    def hold(leaf: Array) -> Array:
        if not is_traced(leaf):
            return leaf
        value = jax.lax.stop_gradient(leaf)
        return value if isinstance(value, jax.Array) else np.asarray(value)

    return jax.tree.map(hold, tree) if is_traced(tree) else tree


def with_derivatives(
    fit: Tree, rebuild: Callable[[Any, Tree], dict[str, Any]], inputs: Any
) -> Tree:
    """`fit`, which was solved for `held(inputs)`, with the derivatives of `rebuild(inputs, fit)`.

    `rebuild` gives some of the fit's fields again, and is traced only if derivatives are asked for.
    """
    return _attach(rebuild, inputs, fit) if is_traced(inputs) else fit


def partial_jvp(function: Callable[[Tree], Any], primals: Tree, tangents: Tree) -> tuple[Any, Any]:
    """`jax.jvp`, which spends nothing on the arrays whose tangents are symbolic zeros."""
    leaves, layout = jax.tree.flatten(primals)
    moving = {
        index: tangent
        for index, tangent in enumerate(jax.tree.leaves(tangents))
        if not isinstance(tangent, SymbolicZero)
    }

    def of_moving(values: dict[int, Array]) -> Any:
        return function(layout.unflatten([values.get(*each) for each in enumerate(leaves)]))

    return jax.jvp(of_moving, ({index: leaves[index] for index in moving},), (moving,))


def without_derivatives(tree: Tree, reason: str) -> Tree:
    """The same values, whose differentiation raises."""
    if not is_traced(tree):
        return tree
    return jax.tree.map(lambda leaf: _refuse(reason, leaf) if is_traced(leaf) else leaf, tree)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _attach(rebuild: Any, inputs: Any, fit: Any) -> Any:
    return fit


@functools.partial(_attach.defjvp, symbolic_zeros=True)
def _attach_jvp(rebuild: Any, primals: Any, tangents: Any) -> Any:
    inputs, fit = primals
    converged = fit.convergence.converged
    if not is_traced(converged) and not converged:
        raise ValueError(f"the fit did not converge, so it has no derivative; {HOLD_FIXED}")
    _, changes = partial_jvp(lambda inputs: rebuild(inputs, fit), inputs, tangents[0])
    if is_traced(converged):
        changes = jax.tree.map(lambda change: change * jnp.where(converged, 1.0, jnp.nan), changes)
    return _attach(rebuild, inputs, fit), tangents[1].replace(**changes)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _refuse(reason: str, array: Array) -> Array:
    return array


@_refuse.defjvp
def _refuse_jvp(reason: str, primals: Any, tangents: Any) -> Any:
    raise NotImplementedError(reason)
