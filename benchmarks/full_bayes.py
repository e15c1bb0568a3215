"""Effective draws per second of `bayes.normal`, and of the model that samples every unit's effect.

Both run four chains of 1,000 draws on threads, and both are timed after they have compiled.
"""

import argparse
import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from designs import print_header, print_row, seconds
from numpyro import distributions as dist
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS

import jaxeb as eb

CHAINS, WARMUP, DRAWS = 4, 300, 1000


def textbook(x: Any, se: Any, priors: dict[str, Any], centred: bool) -> None:
    mu, sd = numpyro.sample("mu", priors["mu"]), numpyro.sample("sds", priors["sds"])
    with numpyro.plate("units", len(x)):
        if centred:
            theta = numpyro.sample("theta", dist.Normal(mu, sd))
        else:
            theta = mu + sd * numpyro.sample("z", dist.Normal())
        numpyro.sample("x", dist.Normal(theta, se), obs=x)


@functools.partial(jax.jit, static_argnames="centred")
def textbook_chain(key: Any, x: Any, se: Any, priors: Any, centred: bool) -> Any:
    mcmc = MCMC(NUTS(textbook), num_warmup=WARMUP, num_samples=DRAWS, progress_bar=False)
    mcmc.run(key, x, se, priors, centred)
    return jnp.column_stack([mcmc.get_samples()[name] for name in ("mu", "sds")])


def peer(data: eb.NormalData, centred: bool, seed: int) -> np.ndarray:
    inputs = data.estimate, data.se, eb.bayes.normal_hyperpriors(data)
    with ThreadPoolExecutor(CHAINS) as pool:
        keys = jax.random.split(jax.random.key(seed), CHAINS)
        return np.array(
            list(pool.map(lambda k: np.array(textbook_chain(k, *inputs, centred)), keys))
        )


def ours(data: eb.NormalData, seed: int) -> np.ndarray:
    draws = eb.bayes.normal(data, key=seed, draws=DRAWS).mcmc.get_samples(group_by_chain=True)
    return np.dstack([draws["mu"], draws["sds"]])


def rate(run: Any, seeds: int = 3) -> float:
    """The smaller of the effective sizes for mu and for the prior's sd, per second."""
    run(0)
    results: list[np.ndarray] = []
    time = seconds(lambda: results.extend(run(seed) for seed in range(1, 1 + seeds)))
    return sum(effective_sample_size(draws).min() for draws in results) / time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1_000)
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print_header("prior sd", "jaxeb", "centred", "non-centred", "over the better")
    for sd in 0.0, 0.3, 1.0, 3.0:
        rng = np.random.default_rng(5)
        se = rng.uniform(0.5, 2, options.size)
        data = eb.NormalData(np.hypot(sd, se) * rng.normal(size=options.size), se=se)
        own = rate(functools.partial(ours, data))
        peers = [rate(functools.partial(peer, data, centred)) for centred in (True, False)]
        print_row(sd, *(f"{each:,.0f}" for each in (own, *peers)), f"{own / max(peers):.1f}")


if __name__ == "__main__":
    main()
