"""When training ends: at a checked minimum, or once the held-out loss has stopped falling."""

from typing import Protocol

import numpy as np

from jaxeb.core.arrays import Array, Scalar
from jaxeb.solvers.convergence import Status, gap_tolerance
from jaxeb.solvers.training.curvature import (
    MAX_PARAMETERS,
    Params,
    count_parameters,
    evaluate,
    predicted_gain,
)


class Loss(Protocol):
    """A pytree of `size` rows, with a `weight` in all."""

    @property
    def size(self) -> Scalar: ...

    @property
    def weight(self) -> Array: ...

    def __call__(self, params: Params) -> Array:
        """The loss in nats."""

    def of_batch(self, params: Params, rows: Array, batches: Array) -> Array:
        """Its estimate from one of several `batches` of `rows`. A row of -1 is padding."""


class Stationary:
    """Keeps the lowest point, and checks its curvature once the loss has stopped falling."""

    escape: Params | None = None  # a way out of a saddle

    def __init__(self, loss: Loss, tolerance: Array | float) -> None:
        self.loss, self.tolerance, self.next_check, self.checked = loss, tolerance, 0.0, False
        self.params, self.lowest, self.gap, self.latest = None, np.inf, np.nan, np.nan

    def status_after(self, params: Params, value: float, steps: int) -> Status | None:
        fall = self.lowest - value
        if fall > 0:
            self.params, self.lowest, self.checked = params, value, False
        if fall > self.tolerance or steps < self.next_check:
            return None
        # A check costs a gradient for each parameter.
        self.next_check = steps + count_parameters(params)
        return self.last_status()

    def last_status(self) -> Status | None:
        if count_parameters(self.params) > MAX_PARAMETERS:
            return Status.UNCHECKED
        if not self.checked:
            (self.gap, self.escape), self.checked = predicted_gain(self.loss, self.params), True
        return Status.MINIMUM if self.gap <= self.tolerance else None


class HeldOut:
    """Keeps the point that is best for the held-out rows."""

    escape: Params | None = None

    def __init__(self, loss: Loss, patience: int) -> None:
        self.loss, self.patience, self.waited = loss, patience, 0
        self.params, self.lowest, self.gap, self.latest = None, np.inf, np.nan, np.nan

    def status_after(self, params: Params, value: float, steps: int) -> Status | None:
        self.latest = float(evaluate(self.loss, params))
        gained = self.latest < self.lowest - gap_tolerance(np.asarray(self.loss.weight))
        self.waited = 0 if gained else self.waited + 1
        if self.latest < self.lowest or self.params is None:
            self.params, self.lowest = params, self.latest
        return Status.STOPPED_EARLY if self.waited > self.patience else None

    def last_status(self) -> None:
        return None
