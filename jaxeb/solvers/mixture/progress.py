"""The bookkeeping shared by the searches on a fixed grid and over free atoms."""

from typing import TypeAlias

import numpy as np

from jaxeb.core import xp
from jaxeb.core.arrays import Array, Scalar
from jaxeb.core.pytree import Pytree
from jaxeb.solvers.convergence import Flag

MAX_ROUNDS = 60

Count: TypeAlias = Array | np.int64 | int


class Limits(Pytree):
    tolerance: Array  # on the excess, which is the gap per unit of weight
    max_steps: Count


class Progress(Pytree):
    """How far a search has come. `needed` is the size of working set that its next round needs."""

    mean_log_density: Array | float
    excess: Array | float
    needed: Count
    done: Flag
    steps: Count
    rounds: Count

    @classmethod
    def initial(cls, needed: Count) -> "Progress":
        unknown, zero = np.float64(np.inf), np.int64(0)
        return cls(-unknown, unknown, needed + zero, np.False_, zero, zero)

    def after_round(
        self, steps: Count, settled: Flag | bool, limits: Limits, patience: int
    ) -> "Progress":
        """Rounds aim far below the tolerance, because the last digits cost a step or two and make
        fits reproducible. After `patience` rounds, one safely within it is taken as it is."""
        rounds, steps = self.rounds + 1, self.steps + steps
        good_enough = (rounds >= patience) & (self.excess <= limits.tolerance / 4)
        exhausted = (rounds >= MAX_ROUNDS) | (steps >= limits.max_steps) | xp.isnan(self.excess)
        return self.replace(
            steps=steps,
            rounds=rounds,
            done=settled | good_enough | exhausted,
        )

    def needing(self, size: Scalar) -> "Progress":
        return self.replace(needed=xp.maximum(self.needed, size))

    def reopened(self) -> "Progress":
        return self.replace(done=np.False_, rounds=np.int64(0))

    def can_run(self, size: int) -> Flag:
        return ~self.done & (self.needed <= size)

    def distance(self) -> Array:
        """How far from the optimum to assume that the next interior-point solve starts."""
        return xp.clip(self.excess / 20, 1e-7, 0.3)
