"""The claims of Ghoreishi and Mostafavinia (2015), by simulation."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from designs import print_header, print_row

import jaxeb as eb

RUNS, SIZES = 200, (30, 300, 3_000, 30_000)
MU, LAM, DELTA = 1.0, 1.0, np.array([2.0, 0.5])
COMPONENTS = np.array(list(itertools.product([0, 0.1, 1, 10], repeat=3)), float)


def simulate(rng: np.random.Generator, n: int) -> tuple[eb.NormalData, np.ndarray, np.ndarray]:
    se, terms = rng.uniform(0.5, 2, n), rng.normal(size=(n, 2)) ** 2
    truth = MU + np.sqrt(LAM * (1 + terms @ DELTA)) * rng.normal(size=n)
    return eb.NormalData(truth + se * rng.normal(size=n), se=se), terms, truth


@jax.jit
def largest_distance(data: eb.NormalData, terms: jax.Array, truth: jax.Array) -> jax.Array:
    def distance(components: jax.Array, mu: jax.Array) -> jax.Array:
        prior = eb.Normal(mu, var=components[0] + terms @ components[1:])
        loss = eb.realised_loss(data, truth, eb.Posterior(prior, data).mean)
        return abs(eb.mgs(data, mu, variance_terms=terms, components=components) - loss)

    # The difference is linear in mu, so it is largest at a bound.
    bounds = jnp.array([-1, 1]) * abs(data.estimate).max()
    return jax.lax.map(lambda point: jax.vmap(distance, (None, 0))(point, bounds), COMPONENTS).max()


def run(rng: np.random.Generator, n: int) -> list[float]:
    data, terms, truth = simulate(rng, n)
    fits = [estimator(data, terms) for estimator in (eb.sure, eb.ebml, eb.ebmm)]
    point = (MU, LAM, DELTA, terms)
    return [
        eb.mgs(data, *point) - eb.true_risk(data, truth, *point),
        largest_distance(data, terms, truth),
        eb.realised_loss(data, truth, fits[0].estimate) / eb.oracle(data, truth, terms).risk,
        *np.concatenate([np.r_[fit.mu, fit.components] for fit in fits]),
    ]


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    rng = np.random.default_rng(0)
    print_header("n", "MGS less the risk", "largest distance from the loss",
                 "SURE's loss over the oracle's", "SURE", "EBML", "EBMM")  # fmt: skip
    for n in SIZES:
        runs = np.array([run(rng, n) for _ in range(RUNS)])
        bias, distance, ratio = runs[:, :3].T
        medians = np.median(runs[:, 3:], axis=0).reshape(3, -1)
        print_row(
            f"{n:,}", f"{bias.mean():.4f} ± {bias.std() / RUNS**0.5:.4f}", f"{distance.mean():.2f}",
            f"{ratio.mean():.4f}", *(", ".join(f"{value:.2f}" for value in row) for row in medians),
        )  # fmt: skip


if __name__ == "__main__":
    main()
