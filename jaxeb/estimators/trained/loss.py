"""The loss of a user's model on some rows of the data, in nats."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core import runner
from jaxeb.core.arrays import Array, Scalar, length, pad, take
from jaxeb.core.blocks import map_rows
from jaxeb.core.pytree import Pytree
from jaxeb.estimators.normal.objectives import risk_change
from jaxeb.families.base import Data
from jaxeb.priors.base import Distribution, joined
from jaxeb.reduce.rows import few_rows
from jaxeb.solvers.mixture.kiefer_wolfowitz import is_reduced
from jaxeb.solvers.training.rounds import Outcome, Schedule, minimise, minimise_by_way_of


class Rows(Pytree):
    """`positions` are the rows' places in the whole data. `risk_weights` are None unless the loss
    is a risk estimate."""

    data: Data
    covariates: Array | None
    weights: Array
    risk_weights: Array | None
    positions: Array

    @classmethod
    def of(
        cls,
        data: Data,
        weights: Array,
        covariates: Array | None = None,
        risk_weights: Array | None = None,
    ) -> Self:
        return cls(data, covariates, weights, risk_weights, np.arange(len(data)))


class ModelLoss(Pytree):
    """`model` and `penalty` are `jax.tree_util.Partial`s. Past `size`, the rows are padding."""

    model: Callable[..., Distribution]
    penalty: Callable[[Any], Array] | None
    rows: Rows
    size: Scalar
    weight: Array

    @classmethod
    def of(
        cls, model: Callable[..., Distribution], penalty: Callable[[Any], Array] | None, rows: Rows
    ) -> Self:
        padded = runner.padded(rows, fine=True)
        padded = padded.replace(weights=pad(rows.weights, length(padded), 0.0))
        return cls(model, penalty, padded, np.int64(len(rows.weights)), rows.weights.sum())

    def __call__(self, params: Any) -> Array:
        return self._total(params, self.rows)

    def of_batch(self, params: Any, rows: Array, batches: Array) -> Array:
        batch = take(self.rows, rows)
        return self._total(params, batch.replace(weights=batch.weights * (rows >= 0) * batches))

    def _total(self, params: Any, rows: Rows) -> Array:
        if rows.covariates is None:
            common, own = self.model(params).split()
            own = jax.tree.map(lambda leaf: jnp.asarray(leaf)[rows.positions], own)
        else:
            common, own = self.model(params, rows.covariates).split()

        def of_unit(row: tuple[Any, Any, Array]) -> Array:
            unit, own, risk_weight = row
            prior = joined(common, own)
            if risk_weight is None:
                return -prior.log_marginal(unit)
            change = risk_change(unit.estimate - prior.mean, unit.se**2, prior.var)
            return risk_weight * change * jnp.where(prior.var < 0, jnp.nan, 1.0)

        entries = max((leaf.size for leaf in jax.tree.leaves(common)), default=1)
        total = rows.weights @ map_rows(of_unit, (rows.data, own, rows.risk_weights), entries)
        return total if self.penalty is None else total + self.penalty(params)


def minimise_shared(
    model: Callable[..., Distribution],
    penalty: Callable[[Any], Array] | None,
    rows: Rows,
    params: Any,
    plan: Schedule,
) -> Outcome:
    """For a prior that all the units share. Many units are first replaced by stand-ins."""
    loss = ModelLoss.of(model, penalty, rows)
    if (
        not is_reduced(rows.data, len(rows.weights))
        or not rows.data.knows_peak()
        or rows.risk_weights is not None
    ):
        return minimise(loss, None, params, plan, None)
    few = Rows.of(*few_rows(rows.data, rows.weights, fine=True))
    return minimise_by_way_of(ModelLoss.of(model, penalty, few), loss, params, plan)
