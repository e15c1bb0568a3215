"""How iterative solvers behave under vmap and grad."""

from collections.abc import Callable
from typing import Any

import jax
from jax.custom_batching import sequential_vmap

from jaxeb.core.blocks import on_cpu
from jaxeb.core.pytree import Array, Tree, is_traced


def one_at_a_time(solve: Callable[..., Any], *arguments: Any) -> Any:
    """Call `solve`, which vmap turns into a loop on a CPU.

    In lockstep every fit waits for the slowest and falls out of cache, so the loop is faster.
    """
    return (sequential_vmap(solve) if is_traced(arguments) and on_cpu() else solve)(*arguments)


def without_derivatives(tree: Tree) -> Tree:
    """Make differentiation raise: derivatives of the solver's steps are not those of its answer."""
    if not is_traced(tree):
        return tree
    return jax.tree.map(lambda leaf: _no_derivative(leaf) if is_traced(leaf) else leaf, tree)


@jax.custom_jvp
def _no_derivative(array: Array) -> Array:
    return array


@_no_derivative.defjvp
def _refuse(primals: Any, tangents: Any) -> Any:
    raise NotImplementedError(
        "a fitted prior cannot be differentiated with respect to its inputs; to hold it fixed, "
        "fit to jax.lax.stop_gradient(data) and differentiate fit.posterior(data)"
    )
