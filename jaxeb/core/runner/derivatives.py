"""Keeping derivatives away from a solver, and giving them back to its answer."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero

from jaxeb.core import devices
from jaxeb.core.arrays import Array, Tree, nan_unless
from jaxeb.core.devices import is_traced
from jaxeb.core.runner.boundary import read, scope

Rebuild = Callable[[Any, Any], dict[str, Any]]

HOLD_FIXED = "to hold it fixed, fit to jax.lax.stop_gradient(data)"


def values_of(tree: Tree) -> Tree:
    """The values alone. Under grad without jit they are concrete, so a solver can read them."""
    if not is_traced(tree):
        return tree
    tree = jax.tree.map(lambda leaf: jax.lax.stop_gradient(leaf) if is_traced(leaf) else leaf, tree)
    return tree if devices.current().resident else read(tree)


def differentiable(
    solve: Callable[..., Tree],
    inputs: tuple[Any, ...],
    rebuild: Rebuild,
    capacity: Callable[[Tree], Any] = lambda _: None,
) -> Tree:
    """The fit `solve(*inputs)`, with the derivatives of `rebuild((*inputs, capacity(fit)), fit)`.

    `solve` sees only values. `rebuild` gives some of the fit's fields again, and is traced only if
    derivatives are asked for.
    """
    if not is_traced(inputs):
        return solve(*inputs)
    values = values_of(inputs)
    with contextlib.nullcontext() if is_traced(values) else jax.core.eval_context():
        fit = solve(*values)
    return _attach(rebuild, (*inputs, capacity(fit)), fit)


def nonzero(tangents: Any) -> dict[int, Array]:
    """The tangents that are not symbolic zeros, by their positions among the leaves."""
    leaves = enumerate(jax.tree.leaves(tangents))
    return {index: leaf for index, leaf in leaves if not isinstance(leaf, SymbolicZero)}


def partial_jvp(function: Callable[[Tree], Any], at: Tree, tangents: dict[int, Array]) -> Any:
    """The change in `function` as some leaves move. It spends nothing on the others."""
    leaves, layout = jax.tree.flatten(at)

    def of_moving(values: dict[int, Array]) -> Any:
        return function(
            jax.tree.unflatten(layout, [values.get(*each) for each in enumerate(leaves)])
        )

    return jax.jvp(of_moving, ({index: leaves[index] for index in tangents},), (tangents,))[1]


def without_derivatives(tree: Tree, reason: str) -> Tree:
    """The same values, whose differentiation raises."""
    if not is_traced(tree):
        return tree
    return jax.tree.map(lambda leaf: _refuse(reason, leaf) if is_traced(leaf) else leaf, tree)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _attach(rebuild: Any, inputs: Any, fit: Any) -> Any:
    return fit


@functools.partial(_attach.defjvp, symbolic_zeros=True)
@scope()
def _attach_jvp(rebuild: Any, primals: Any, tangents: Any) -> Any:
    inputs, fit = primals
    converged = fit.convergence.converged
    if not is_traced(converged) and not converged:
        raise ValueError(f"the fit did not converge, so it has no derivative; {HOLD_FIXED}")
    changes = _changes(rebuild, inputs, fit, nonzero(tangents[0]))
    return _attach(rebuild, inputs, fit), tangents[1].replace(**changes)


@functools.partial(jax.jit, static_argnums=0)
def _changes(rebuild: Rebuild, inputs: Any, fit: Any, tangents: dict[int, Array]) -> Any:
    # The checkpoint puts off the work until it is known which fields the gradient needs.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    @scope()
    def changes(inputs: Any, fit: Any, tangents: dict[int, Array]) -> Any:
        unless_failed = nan_unless(fit.convergence.converged)
        tangents = jax.tree.map(lambda tangent: unless_failed * tangent, tangents)
        return partial_jvp(lambda moved: rebuild(moved, fit), inputs, tangents)

    return changes(inputs, jax.lax.stop_gradient(fit), tangents)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _refuse(reason: str, array: Array) -> Array:
    return array


@_refuse.defjvp
def _refuse_jvp(reason: str, primals: Any, tangents: Any) -> Any:
    raise NotImplementedError(reason)
