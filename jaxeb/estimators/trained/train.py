"""Fitting any differentiable prior with optax."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from jaxeb.core import runner
from jaxeb.core.arrays import Array, take
from jaxeb.core.checks import as_count, as_number, as_weights, is_weighted, require_concrete
from jaxeb.core.covariates import as_features
from jaxeb.core.findings import enforce
from jaxeb.core.frames import column_names
from jaxeb.estimators.review import review_units
from jaxeb.estimators.trained.loss import ModelLoss, Rows, minimise_shared
from jaxeb.families.base import Data, require_scalar_theta
from jaxeb.priors.base import Distribution, numpy_generator
from jaxeb.priors.normal import Normal
from jaxeb.priors.posterior import Posterior
from jaxeb.reduce.rows import distinct
from jaxeb.results.procedure import Smoothing
from jaxeb.results.trained_fit import TrainedFit, prior_of
from jaxeb.solvers.training.curvature import count_parameters
from jaxeb.solvers.training.rounds import Schedule, minimise
from jaxeb.uncertainty.envelope import Envelope
from jaxeb.uncertainty.robust import Robust

# A model is flexible if it has over so many parameters, and under so many units for each.
MANY_PARAMETERS, FEW_UNITS = 8, 20
HELD_OUT_SHARE = 0.2


class Training(Smoothing):
    @runner.host_entry
    def calibrate(self, fit: Any) -> Distribution:
        if not isinstance(fit.prior, Normal):
            return Envelope(fit.prior, super().calibrate(fit), None)
        # Held-out residuals show the error in the fitted means, and the others hide it.
        if fit.held_out.any():
            return Robust.of(fit.data, fit.prior, self.weights * fit.held_out)
        data, prior, weights = fit.data, fit.prior, self.weights
        information = np.nansum(weights / (data.se**2 + prior.var))
        means = count_parameters(fit.params) if np.ndim(prior.mean) else 1
        return Robust.of(data, prior, weights).replace(mean_variance=means / information)


@runner.host_entry
def train(
    model: Callable[..., Distribution],
    params: Any,
    data: Data,
    optimizer: Any = None,
    *,
    covariates: ArrayLike | None = None,
    objective: str = "likelihood",
    loss: str = "weighted",
    penalty: Callable[[Any], Array] | None = None,
    weights: ArrayLike | None = None,
    batch_size: int | None = None,
    holdout: float | None = None,
    patience: int = 10,
    max_steps: int = 20_000,
    key: int | Array = 0,
    progress: bool | None = None,
) -> TrainedFit:
    """Fit the parameters of a prior by gradient steps.

    Args:
        model: `model(params)`, or `model(params, covariates)`, gives a prior: one for all the
            units, or one for each.
        params: The start: any pytree of numbers, which the steps leave unconstrained.
        data: The observations, of any family that the prior suits.
        optimizer: Any optax optimiser. The default is L-BFGS, or Adam with batches or a holdout.
        covariates: An array with one row for each unit. `model` is given some of its rows.
        objective: "likelihood", or "mgs" for Stein's risk estimate of an `eb.Normal` prior.
        loss: For "mgs", as for `sure`.
        penalty: A function of `params`, in nats, that is added to the loss.
        weights: How many units each row stands for.
        batch_size: The rows in a step. The default is all of them.
        holdout: The share of the units that is kept back to stop the training. The default is 0.2
            for a flexible model that gives each unit its own prior, and else 0.
        patience: How many rounds to wait for the held-out loss to improve.
        max_steps: The limit on steps.
        key: A JAX random key or an integer seed, for the batches and the holdout.
        progress: Whether to show a bar. The default does so in a terminal or a notebook.
    """
    require_scalar_theta(data, "eb.panel_npmle")
    require_concrete("train", params, data, covariates, weights)
    if objective not in ("likelihood", "mgs"):
        raise ValueError(f"objective must be 'likelihood' or 'mgs'; got {objective!r}")
    if optimizer is not None and not hasattr(optimizer, "update"):
        raise TypeError("optimizer must be an optax optimiser, such as optax.adam(0.01)")
    if holdout is not None and not 0 <= as_number("holdout", holdout) < 1:
        raise ValueError(f"holdout is a share of the units, from 0 to below 1; got {holdout}")
    batch_size = None if batch_size is None else as_count("batch_size", batch_size)
    limits = as_count("patience", patience), as_count("max_steps", max_steps)
    plan = Schedule(optimizer, batch_size, *limits, progress)

    weights = as_weights(weights, len(data), data.labels)
    review_units(data, weights)
    weights = weights * ~data.missing()
    features = as_features(covariates, data.missing(), data.labels)
    risk_weights = _risk_weights(data, weights, is_weighted(loss)) if objective == "mgs" else None
    rows = Rows.of(data, weights, features, risk_weights)
    fit = _fit(
        _as_pytree(model), _as_pytree(penalty), params, rows, holdout, plan, numpy_generator(key)
    )
    fit.convergence.announce()
    return fit.replace(data=data, _model=model, _names=column_names(covariates))


def _fit(
    model: Callable[..., Distribution],
    penalty: Callable[[Any], Array] | None,
    params: Any,
    rows: Rows,
    holdout: Any,
    plan: Schedule,
    rng: Any,
) -> TrainedFit:
    params = jax.tree.map(lambda leaf: np.array(leaf, dtype=float), params)
    shared = _check_start(model, penalty, params, rows)
    used, size = np.flatnonzero(rows.weights), count_parameters(params)
    if holdout is None:
        flexible = not shared and size > MANY_PARAMETERS and len(used) < FEW_UNITS * size
        holdout = HELD_OUT_SHARE * flexible
    kept_back = np.zeros(len(rows.weights), bool)
    if holdout:
        kept_back[rng.permutation(used)[: int(np.ceil(holdout * len(used)))]] = True
    training = take(rows, used[~kept_back[used]])
    if not len(training.weights):
        raise ValueError(f"holdout={holdout} leaves none of the {len(used)} units to train on")
    if shared and rows.data.whole and plan.batch_size is None:
        training = _merged(training)
    if shared and rows.covariates is None and not holdout and plan.batch_size is None:
        outcome = minimise_shared(model, penalty, training, params, plan)
    else:
        held_out = ModelLoss.of(model, None, take(rows, kept_back)) if holdout else None
        outcome = minimise(ModelLoss.of(model, penalty, training), held_out, params, plan, rng)
    params, convergence, history = runner.read(outcome)
    posterior = Posterior(prior_of(model, params, rows.covariates), rows.data)
    marginals = np.where(rows.weights > 0, posterior.log_marginal(), 0.0)
    return TrainedFit.unchecked(
        data=None,
        estimate=posterior.mean,
        prior=posterior.prior,
        log_likelihood=rows.weights @ marginals,
        convergence=convergence,
        procedure=Training(rows.weights),
        params=params,
        history=history,
        held_out=kept_back,
    )


def _check_start(
    model: Callable[..., Distribution],
    penalty: Callable[[Any], Array] | None,
    params: Any,
    rows: Rows,
) -> bool:
    """Raise if training could not start. Return whether the units share one prior."""
    if not count_parameters(params):
        raise ValueError("params holds no numbers, so there is nothing to train")
    posterior = Posterior(prior_of(model, params, rows.covariates), rows.data)
    if rows.risk_weights is not None and not isinstance(posterior.prior, Normal):
        raise TypeError(f"objective='mgs' needs an eb.Normal; got {type(posterior.prior).__name__}")
    finite = np.isfinite(posterior.log_marginal()) | (rows.weights == 0)
    enforce({"the starting prior must give every unit a positive density": finite})
    if penalty is not None:
        as_number("penalty(params)", penalty(params))
    return posterior.prior.split()[1] is None


def _risk_weights(data: Data, weights: Array, weighted: bool) -> Array:
    """They turn squared errors into nats, as in `sure`."""
    if not hasattr(data, "se"):
        raise TypeError(f"objective='mgs' needs eb.NormalData; got {type(data).__name__}")
    noise = np.where(weights > 0, data.se, 1.0) ** 2
    return 0.5 / (noise if weighted else np.full_like(noise, np.average(noise, weights=weights)))


def _merged(rows: Rows) -> Rows:
    """One row for each distinct observation."""
    first, group = distinct(rows.data)
    return take(rows, first).replace(weights=np.bincount(group, rows.weights))


def _as_pytree(function: Callable[..., Any] | None) -> Any:
    """A `Partial`'s arrays are traced, so that other values of them need no new compilation."""
    return function if function is None or isinstance(function, Partial) else Partial(function)
