"""Tweedie's formula with the most likely density that makes it monotone (Koenker and Mizera)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core.blocks import head, map_rows, pad, padded_size
from jaxeb.core.derivatives import HOLD_FIXED, without_derivatives
from jaxeb.core.kernels import kernel
from jaxeb.core.places import namespace
from jaxeb.core.precision import in_float64
from jaxeb.core.pytree import Array, is_traced
from jaxeb.core.transforms import on_host, one_at_a_time
from jaxeb.data.normal import NormalData
from jaxeb.estimators.common_error import common_error, known_estimates
from jaxeb.estimators.review import review_units
from jaxeb.results.rule import Rule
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

    @in_float64
    def predict(self, new_data: Any) -> Array:
        se = common_error(new_data, "monotone_rule", on_host(self.se))
        values = known_estimates(new_data)
        values = pad(values, padded_size(len(values), self, values), np.nan)
        knots, levels = on_host((self.knots, self.levels))
        size = padded_size(len(knots), knots)
        predictions = _look_up(values, pad(knots, size), pad(levels, size), self.mean + 0 * se)
        return head(predictions, len(new_data))

    def _lines(self) -> dict[str, str]:
        return {
            "steps": f"{np.isfinite(np.asarray(self.knots)).sum() + 1:,}",
            "log-likelihood": f"{float(self.log_likelihood):,.4f}",
            "solver": str(self.convergence),
        }


def monotone_rule(data: NormalData) -> MonotoneRule:
    """Shrink by Tweedie's formula, with the most likely density under which it never decreases.

    The data need one standard error. `convergence.gap` bounds what any other such density could
    add to the log-likelihood.
    """
    se = common_error(data, "monotone_rule")
    review_units(data, fallback="the mean of the other estimates")
    rule = _fit(data, se).replace(data=data)
    if not is_traced(rule):
        rule.convergence.announce()
    return rule


@in_float64
def _fit(data: NormalData, se: Array) -> MonotoneRule:
    values, se = without_derivatives(
        (known_estimates(data), se), f"the monotone rule cannot be differentiated; {HOLD_FIXED}"
    )
    values, xp = pad(values, padded_size(len(data), values, se), np.nan), namespace(values, se)
    ordered, count = xp.sort(values), (values == values).sum()
    ordered = xp.where(xp.isnan(ordered), ordered[count - 1], ordered)
    steps = one_at_a_time(fit_steps, ordered, count, se)
    estimate, mean, log_likelihood = _apply(values, steps.knots, steps.levels, steps.heights, se)
    valid = (se == se) & (count > 0)
    converged = valid & (steps.gap <= on_host(gap_tolerance(count)))
    status = xp.select(
        [converged, ~valid, steps.crowded],
        [Status.CONVERGED, Status.BAD_INPUT, Status.TOO_MANY_STEPS],
        Status.STALLED,
    )
    knots, levels = steps.knots, steps.levels
    if not is_traced(knots):
        knots, levels = (array[: np.isfinite(knots).sum() + 1] for array in (knots, levels))
    convergence = Convergence(converged, steps.gap, steps.steps, status)
    knots, levels, se, convergence = jax.device_put((knots, levels, se, convergence))
    estimate = head(estimate, len(data))
    return MonotoneRule(data, estimate, knots, levels, se, mean, log_likelihood, convergence)


@kernel()
def _look_up(values: Array, knots: Array, levels: Array, mean: Array) -> Array:
    return jnp.where(jnp.isnan(values), mean, levels[_step_of(values, knots)]) + 0 * mean


def _step_of(values: Array, knots: Array) -> Array:
    return map_rows(lambda value: jnp.searchsorted(knots, value), values, 64)


@kernel()
def _apply(
    values: Array, knots: Array, levels: Array, heights: Array, se: Array
) -> tuple[Array, ...]:
    known = ~jnp.isnan(values)
    mean = levels[0] + jnp.where(known, values - levels[0], 0.0).sum() / known.sum()
    step = _step_of(values, knots)
    estimate = jnp.where(known, levels[step], mean)
    log_density = heights[step] - ((values - estimate) / se) ** 2 / 2
    return estimate, mean, jnp.where(known, log_density, 0.0).sum()
