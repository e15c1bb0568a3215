"""The runner, which alone knows eager from traced, CPU from GPU, and one device from many.

The layers above say what to compute, with the names below, and never ask how it is being run.

An *entry* is a public function. It brings its arguments into float64 working form, which on a CPU
is NumPy, and gives its results back as the user's precision setting asks.

A *kernel* is always compiled, so its shapes must come from a few classes of sizes.

A *routine* is written with `xp`, kernels and `loop`. On the host it runs as Python and compiles
nothing of its own. Under a trace, on a GPU and on shards, the same code is compiled whole.
"""

from jaxeb.core.runner.boundary import constructor, entry, host_entry, inspects, read, scope
from jaxeb.core.runner.control import (
    Capacity,
    budget,
    each_fit,
    kept,
    known,
    loop,
    once,
    rungs,
    size_for,
    unless,
)
from jaxeb.core.runner.derivatives import (
    HOLD_FIXED,
    differentiable,
    nonzero,
    partial_jvp,
    values_of,
    without_derivatives,
)
from jaxeb.core.runner.programs import kernel, routine
from jaxeb.core.runner.shards import (
    SeveralProcessesError,
    about,
    aligned,
    gathered,
    highest,
    lowest,
    row_of_least,
    total,
)
from jaxeb.core.runner.store import use_jax_cache
from jaxeb.core.runner.units import map_units, padded, placed, sum_units, whole

__all__ = [
    "HOLD_FIXED", "Capacity", "SeveralProcessesError", "about", "aligned", "budget", "constructor",
    "differentiable", "each_fit", "entry", "gathered", "highest", "host_entry", "inspects", "kept",
    "kernel", "known", "loop", "lowest", "map_units", "nonzero", "once", "padded", "partial_jvp",
    "placed", "read", "routine", "row_of_least", "rungs", "scope", "size_for", "sum_units", "total",
    "unless", "use_jax_cache", "values_of", "whole", "without_derivatives",
]  # fmt: skip
