"""The mean and the variance components that match the data's moments."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxeb.core.arrays import Array
from jaxeb.solvers.small import bounded_step
from jaxeb.solvers.variance.descent import ROUNDING, Minimum
from jaxeb.solvers.variance.profile import Objective, best_mean

MATCHED = 1e-20  # nats per unit


class _Broyden(NamedTuple):
    """`inverse` turns the mean's misfit into a step."""

    coef: Array
    misfit: Array
    inverse: Array


def match_moments(objective: Objective) -> Minimum:
    """Find the mean that is best for the components that its own residuals give.

    Plain alternation can crawl or cycle, so Broyden's method sets the steps.
    """
    metric, mean_metric, count = objective.sums(
        lambda u: [
            (u.weights, u.variance_terms, u.variance_terms),
            (u.weights, u.mean_terms, u.mean_terms),
            (u.weights,),
        ]
    )
    zeros = jnp.zeros(len(metric))

    def regress(coef: Array) -> Array:
        """The non-negative regression of the excess squared residuals on the variance terms."""
        (gradient,) = objective.sums(
            lambda u: [(u.weights * (u.noise - u.residual(coef) ** 2), u.variance_terms)]
        )
        return bounded_step(metric, gradient, zeros)

    def advance(state: tuple[Minimum, _Broyden]) -> tuple[Minimum, _Broyden]:
        point, last = state
        step = last.inverse @ last.misfit
        components = regress(last.coef + step)
        mean = best_mean(objective, components)
        misfit = mean.coef - (last.coef + step)
        gap = misfit @ mean.curvature @ misfit / 2
        converged = (gap <= MATCHED * count) | (jnp.abs(misfit) <= ROUNDING).all()

        # A secant that would lengthen the step by much is not trusted, and the step grows slowly.
        explained, direction = last.inverse @ (last.misfit - misfit), mean_metric @ step
        secant = jnp.outer(step - explained, direction @ last.inverse) / (direction @ explained)
        trusted = direction @ explained > 0.7 * direction @ step
        inverse = last.inverse + jnp.where(trusted, secant, (point.steps > 0) * last.inverse / 4)
        found = Minimum(components, 0.0, gap, point.steps + 1, converged, np.False_)
        return found, _Broyden(last.coef + step, misfit, inverse)

    coef = best_mean(objective.replace(noise=jnp.ones_like(objective.noise)), zeros).coef
    start = Minimum.initial(zeros, 0.0, jnp.inf)
    first = _Broyden(coef, jnp.zeros_like(coef), jnp.eye(len(coef)))
    return lax.while_loop(lambda state: state[0].unfinished(), advance, (start, first))[0]
