"""How iterative solvers behave when called eagerly, and under jit and vmap."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap, sequential_vmap

from jaxeb.core import shards
from jaxeb.core.blocks import bucket, on_cpu
from jaxeb.core.pytree import Array, Pytree, Static, Tree, is_traced, select


def on_host(tree: Tree) -> Tree:
    """Concrete values as NumPy, on which arithmetic needs no dispatch and no compiling."""
    if is_traced(tree):
        return tree
    shards.require_one_process(tree)
    return jax.tree.map(np.asarray, tree)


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


class Room(Pytree):
    """Static sizes for `needed` items: one if that can be read, and else a few to switch among."""

    needed: Array
    sizes: Static

    @classmethod
    def of(cls, needed: Array, most: int, smallest: int = 16) -> "Room":
        if not is_traced(needed):
            return cls(needed, Static((bucket(int(needed), smallest),)))
        fewer = (size for size in (smallest, 4 * smallest) if 1.5 * size < most)
        return cls(needed, Static((*fewer, most)))

    def run(self, function: Callable[..., Any], *inputs: Any) -> Any:
        """`function(size, *inputs)` at the first size that is enough, or else at the last."""
        sizes = self.sizes.value
        if len(sizes) == 1:
            return function(sizes[0], *inputs)
        # Without a checkpoint, the branch that runs would keep blanks for the others' derivatives.
        branches = [jax.checkpoint(functools.partial(function, size)) for size in sizes]
        return jax.lax.switch(jnp.sum(np.array(sizes) < _batch_max(self.needed)), branches, *inputs)


@custom_vmap
def _batch_max(value: Array) -> Array:
    """One value for a whole batch, which keeps vmap from running every branch of a switch."""
    return value


_batch_max.def_vmap(lambda size, batched, values: (_batch_max(values.max(axis=0)), False))
