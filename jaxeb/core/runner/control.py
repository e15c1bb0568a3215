"""Loops, branches and array sizes that follow values: in Python where it can read them, and else
in a form that can be traced."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap, sequential_vmap

from jaxeb.core import devices
from jaxeb.core.arrays import Array, Scalar, Tree, size_class, take
from jaxeb.core.devices import is_traced
from jaxeb.core.pytree import Pytree, Static
from jaxeb.core.runner.boundary import read
from jaxeb.core.runner.programs import REHEARSING

Budget = TypeVar("Budget")


def loop(
    unfinished: Callable[[Tree], Scalar], advance: Callable[[Tree], Tree], state: Tree
) -> Tree:
    """A while loop that stays in Python as long as it can read its state."""
    if REHEARSING.get() and not is_traced(state):
        return advance(state)
    while not is_traced(state) and not isinstance(going := unfinished(state), jax.core.Tracer):
        if not going:
            return state
        state = advance(state)
    return jax.lax.while_loop(unfinished, advance, state)


def unless(done: Scalar, advance: Callable[[Tree], Tree], state: Tree) -> Tree:
    if is_traced(done):
        return jax.lax.cond(done, lambda same: same, advance, state)
    return state if done else advance(state)


def known(condition: Scalar) -> bool:
    """Whether `condition` can be seen to hold, so that some work may be skipped."""
    return not isinstance(condition, jax.core.Tracer) and bool(condition)


def budget(values: Any, *, eager: Budget, traced: Budget) -> Budget:
    """A limit for work on `values`. A trace pays for the whole of it, so it takes a smaller one."""
    return traced if is_traced(values) else eager


def size_for(needed: Scalar, most: int, smallest: int = 64) -> int:
    """The class of sizes that holds `needed` items or, if their number is traced, `most`."""
    return most if is_traced(needed) else size_class(int(read(needed)), smallest)


def rungs(sizes: Sequence[int], needed: Scalar) -> list[int]:
    """The first of some rising sizes to hold `needed` items, or the last. A trace gets them all."""
    if is_traced(needed):
        return list(sizes)
    count = int(read(needed))
    return [next((size for size in sizes if size >= count), sizes[-1])]


def kept(mask: Array, rows: Tree) -> Tree:
    """The rows that `mask` marks. A trace must keep all of them, so the others must be harmless."""
    return rows if is_traced(mask, rows) else take(*read((rows, mask)))


def once(owner: Pytree, name: str, learn: Callable[[], Tree]) -> Tree:
    """`learn()`, remembered with its `owner` unless it is traced."""
    memos = owner._memos()
    if name not in memos:
        if is_traced(value := learn()):
            return value
        memos[name] = value
    return memos[name]


def each_fit(solve: Callable[..., Tree], *arguments: Any) -> Tree:
    """Call `solve`, which vmap turns into a loop on a CPU.

    In lockstep every fit waits for the slowest and falls out of cache, so the loop is faster.
    """
    looped = not devices.current().lockstep and is_traced(arguments)
    return (sequential_vmap(solve) if looped else solve)(*arguments)


class Capacity(Pytree):
    """Static sizes for `needed` items: one if that can be read, and else a few to switch among."""

    needed: Array
    sizes: Static

    @classmethod
    def of(cls, needed: Array, most: int, smallest: int = 16) -> "Capacity":
        if not is_traced(needed):
            return cls(needed, Static((size_for(needed, most, smallest),)))
        fewer = (size for size in (smallest, 4 * smallest) if 1.5 * size < most)
        return cls(needed, Static((*fewer, most)))

    def run(self, function: Callable[..., Tree], *inputs: Any) -> Tree:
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
