"""The NPMLE with the package's own exponential, and with XLA's in its place."""

import os
import sys

import jax
import jax.numpy as jnp
from designs import print_header, print_row, simulate, warm_seconds

import jaxeb as eb
from jaxeb.core import fast_exp
from jaxeb.core.runner import compiler


def times() -> list[float]:
    compiler.forget()
    jax.clear_caches()
    inputs = [simulate("t3", "unequal", n, seed=5) for n in (10_000, 1_000_000)]
    return [warm_seconds(lambda x=x, se=se: eb.npmle(eb.NormalData(x, se=se))) for x, se in inputs]


if __name__ == "__main__":
    os.environ["JAXEB_CACHE_DIR"] = ""
    ours, own = times(), fast_exp.capped_exp
    for module in list(sys.modules.values()):
        if module.__name__.startswith("jaxeb.") and vars(module).get("capped_exp") is own:
            module.capped_exp = lambda x: jnp.exp(jnp.minimum(x, fast_exp.HIGHEST_LOG))
    print_header("XLA's over ours, n = 10,000", "n = 1,000,000")
    print_row(*(f"{theirs / each:.2f}" for each, theirs in zip(ours, times(), strict=True)))
