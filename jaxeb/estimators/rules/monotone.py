"""Tweedie's formula with the most likely density that makes it monotone (Koenker and Mizera)."""

from typing import cast

import jax.numpy as jnp
import numpy as np

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array
from jaxeb.estimators.review import review_units
from jaxeb.estimators.rules.common_error import common_error, known_estimates
from jaxeb.families.base import Data
from jaxeb.families.normal import NormalData
from jaxeb.results.table import Rule
from jaxeb.solvers.convergence import Convergence, Status, gap_tolerance
from jaxeb.solvers.monotone.cuts import fit_steps


class MonotoneRule(Rule):
    """A step function: `levels[j]` for the estimates between `knots[j - 1]` and `knots[j]`."""

    knots: Array
    levels: Array
    se: Array
    mean: Array
    log_likelihood: Array
    convergence: Convergence

    @runner.host_entry
    def predict(self, new_data: Data) -> Array:
        new_data = cast(NormalData, new_data)  # common_error checks it
        se = common_error(new_data, "monotone_rule", self.se)
        return _look_up(known_estimates(new_data), self.knots, self.levels, self.mean + 0 * se)[1]

    def _lines(self) -> dict[str, str]:
        return {
            "steps": f"{np.isfinite(np.asarray(self.knots)).sum() + 1:,}",
            "log-likelihood": f"{float(self.log_likelihood):,.4f}",
            "solver": str(self.convergence),
        }


@runner.host_entry
def monotone_rule(data: NormalData) -> MonotoneRule:
    """Shrink by Tweedie's formula, with the most likely density under which it never decreases.

    The data need one standard error. `convergence.gap` bounds what any other such density could
    add to the log-likelihood.
    """
    se = common_error(data, "monotone_rule")
    review_units(data, fallback="the mean of the other estimates")
    rule = _fit(data, se)
    rule.convergence.announce()
    return rule


def _fit(data: NormalData, se: Array) -> MonotoneRule:
    values, se = runner.without_derivatives(
        (known_estimates(data), se),
        f"the monotone rule cannot be differentiated; {runner.HOLD_FIXED}",
    )
    ordered, count = xp.sort(runner.padded(values, np.nan)), (values == values).sum()
    ordered = xp.where(xp.isnan(ordered), ordered[count - 1], ordered)
    steps = runner.each_fit(fit_steps, ordered, count, se)
    estimate, mean, log_likelihood = _apply(values, steps.knots, steps.levels, steps.heights, se)
    valid = (se == se) & (count > 0)
    causes = {Status.BAD_INPUT: ~valid, Status.TOO_MANY_STEPS: steps.crowded}
    convergence = Convergence.judged(
        valid & (steps.gap <= gap_tolerance(count)), steps.gap, steps.steps, causes
    )
    used = xp.positions(steps.knots) <= xp.isfinite(steps.knots).sum()
    knots, levels = runner.kept(used, (steps.knots, steps.levels))
    return MonotoneRule(data, estimate, knots, levels, se, mean, log_likelihood, convergence)


def _look_up(values: Array, knots: Array, levels: Array, mean: Array) -> tuple[Array, Array]:
    """Each value's step, and its level. A missing value gets `mean`."""
    step = xp.minimum(
        runner.map_units(_step_of, values, runner.padded(knots), entries=64), len(levels) - 1
    )
    return step, xp.where(xp.isnan(values), mean, xp.index(levels, step)) + 0 * mean


def _step_of(value: Array, knots: Array) -> Array:
    return jnp.searchsorted(knots, value)


@runner.routine()
def _apply(
    values: Array, knots: Array, levels: Array, heights: Array, se: Array
) -> tuple[Array, ...]:
    known = ~xp.isnan(values)
    mean = levels[0] + xp.where(known, values - levels[0], 0.0).sum() / known.sum()
    step, estimate = _look_up(values, knots, levels, mean)
    log_density = heights[step] - ((values - estimate) / se) ** 2 / 2
    return estimate, mean, xp.where(known, log_density, 0.0).sum()
