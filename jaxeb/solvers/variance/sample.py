"""A weighted sample of the units, on which a large problem is searched for basins."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.solvers.variance.profile import Objective

SMALLEST_SAMPLE, LARGEST_STRATUM = 2**11, 2**6


def importance_sample(objective: Objective) -> Objective:
    """One unit from each stratum, weighted so that every sum stays unbiased.

    A unit that dominates some sum (an outlier, a very precise one, the only one with some term) is
    all but certain to be drawn. The draws are fixed, so a fit can be repeated.
    """
    units = len(objective.weights)
    if units <= SMALLEST_SAMPLE:
        return objective
    depth = min(units // SMALLEST_SAMPLE, LARGEST_STRATUM)
    depth = 1 << (depth.bit_length() - 1)
    strata = units // depth
    counted, precision = objective.weights > 0, 1 / objective.noise
    squares = objective.response**2
    influences = (
        1.0,
        objective.weights * objective.noise**2,
        precision,
        squares,
        *(terms**2 for terms in objective.mean_terms),
        *objective.variance_terms,
        *(terms * precision for terms in objective.variance_terms[1:]),
    )
    ones = counted.astype(float)
    totals = [ones @ (ones * influence) for influence in influences]
    score = ones * sum(
        influence / jnp.where(total > 0, total, 1.0)
        for influence, total in zip(influences, totals, strict=True)
    )

    score = score.reshape(depth, strata)
    cumulative = jax.lax.scan(lambda run, row: (run + row,) * 2, jnp.zeros(strata), score)[1]
    draws = np.random.default_rng(0).random(strata) * cumulative[-1]
    chosen = (cumulative < draws).sum(axis=0) * strata + jnp.arange(strata)
    sample = jax.tree.map(lambda leaf: leaf[..., chosen] if np.ndim(leaf) else leaf, objective)
    chosen_score = score.ravel()[chosen]
    stands_for = cumulative[-1] / jnp.where(chosen_score > 0, chosen_score, 1.0)
    return sample.replace(weights=sample.weights * stands_for, used=strata)
