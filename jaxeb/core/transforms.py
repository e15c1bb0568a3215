"""How iterative solvers behave when called eagerly, and under jit, vmap and grad."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.custom_batching import sequential_vmap

from jaxeb.core.blocks import on_cpu
from jaxeb.core.pytree import Array, Tree, is_traced, select


def on_host(tree: Tree) -> Tree:
    """Concrete values as NumPy, on which arithmetic needs no dispatch and no compiling."""
    return tree if is_traced(tree) else jax.tree.map(np.asarray, tree)


def loop(unfinished: Callable[[Tree], Array], advance: Callable[[Tree], Tree], state: Tree) -> Tree:
    """A while loop that stays in Python as long as it can read its state.

    Its body can then pick array sizes as it goes, and reuse what is already compiled.
    """
    while not is_traced(state):
        if not unfinished(state):
            return state
        state = advance(state)
    return jax.lax.while_loop(unfinished, advance, state)


def choose(condition: Array, if_true: Tree, if_false: Tree) -> Tree:
    if is_traced(condition):
        return select(condition, if_true, if_false)
    return if_true if condition else if_false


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
