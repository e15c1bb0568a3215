"""The report that every solver returns."""

import enum
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, Scalar
from jaxeb.core.findings import warn
from jaxeb.core.pytree import Pytree

# One truth value, on the host or under a trace.
Flag: TypeAlias = Array | np.bool_


class Status(enum.IntEnum):
    CONVERGED = 0
    STEP_LIMIT = 1
    TOO_FEW_ATOMS = 2
    STALLED = 3
    BAD_INPUT = 4
    STATIONARY = 5
    TOO_MANY_STEPS = 6
    MINIMUM = 7
    STOPPED_EARLY = 8
    STILL_TRAINING = 9
    UNCHECKED = 10
    DIVERGENT = 11
    UNMIXED = 12
    POOR_GUIDE = 13


_MESSAGES = {
    Status.CONVERGED: "converged",
    Status.STATIONARY: "converged to a stationary point, which may not be the global maximum",
    Status.STEP_LIMIT: "stopped at the step limit: raise max_steps, or use method='auto'",
    Status.TOO_FEW_ATOMS: "the budget of atoms was too small: raise max_atoms",
    Status.TOO_MANY_STEPS: "the rule has too many steps for a trace: call outside jit and vmap",
    Status.STALLED: "stalled before the gap closed",
    Status.BAD_INPUT: "invalid input: call outside jit and vmap to have the rows named",
    Status.MINIMUM: "converged to a local minimum of the loss",
    Status.STOPPED_EARLY: "stopped where the held-out loss was least",
    Status.STILL_TRAINING: "stopped at the step limit: raise max_steps, or change the optimiser",
    Status.UNCHECKED: "the loss stopped falling, with too many parameters to check: use a holdout",
    Status.DIVERGENT: "some transitions diverged: raise target_accept",
    Status.UNMIXED: "the chains have not mixed: raise draws",
    Status.POOR_GUIDE: "the normal approximation is too far from the posterior: use method='nuts'",
}


def gap_tolerance(total_weight: Scalar) -> Array:
    """The gap, in nats, at or below which a fit of this many units has converged."""
    return xp.maximum(1e-3, 1e-7 * total_weight)


class Convergence(Pytree):
    """`gap` is in nats. For a mixture, it bounds what any other prior could add to the
    log-likelihood. For a normal or trained prior, it is what a last step is predicted to gain."""

    converged: Scalar
    gap: Scalar
    steps: Scalar
    status: Scalar

    @classmethod
    def judged(
        cls,
        converged: Scalar,
        gap: Scalar,
        steps: Scalar,
        causes: Mapping[Status, Scalar],
        success: Status = Status.CONVERGED,
    ) -> "Convergence":
        """A failure gets the status of the first of `causes` that holds, or else has stalled."""
        status = np.int64(Status.STALLED)
        for code, holds in reversed([(success, converged), *causes.items()]):
            status = xp.where(holds, np.int64(code), status)
        return Convergence(converged, gap, steps, status)

    @property
    def message(self) -> str:
        """The outcome in words, with a remedy. For a batch, each outcome that occurred."""
        return "; ".join(_MESSAGES[Status(code)] for code in np.unique(self.status))

    @runner.inspects
    def announce(self) -> None:
        """Warn unless converged, and raise if the solver could not even start."""
        if self.converged:
            return
        if self.status == Status.TOO_FEW_ATOMS and self.steps == 0:
            raise ValueError(
                "the estimates are so precise, next to their spread, that the prior needs more "
                "atoms than the budget allows: raise max_atoms, or pass a grid"
            )
        warn(f"the fit did not converge: {self}")

    def __repr__(self) -> str:
        if self._outcome() is None:
            return f"Convergence(converged={self.converged}, gap={self.gap}, steps={self.steps})"
        return f"Convergence({self})"

    def __str__(self) -> str:
        return self._outcome() or repr(self)

    @runner.inspects
    def _outcome(self) -> str | None:
        if np.ndim(self.gap):
            return None
        gap = "" if np.isnan(self.gap) else f"gap {float(self.gap):.2g} nats "
        return f"{self.message} ({gap}after {int(self.steps):,} steps)"
