"""The fit of a likelihood matrix, which has weights but no prior."""

import numpy as np

from jaxeb.core import runner
from jaxeb.core.arrays import Array
from jaxeb.core.pytree import Pytree
from jaxeb.solvers.convergence import Convergence


class MixtureFit(Pytree):
    """Mixing weights for the columns of a likelihood matrix."""

    weights: Array
    log_likelihood: Array
    convergence: Convergence

    def __repr__(self) -> str:
        return (
            self._describe()
            or f"MixtureFit(weights of shape {self.weights.shape}, traced or batched)"
        )

    @runner.inspects
    def _describe(self) -> str | None:
        if np.ndim(self.log_likelihood):
            return None
        used = np.count_nonzero(np.asarray(self.weights))
        return (
            f"Mixture of {used:,} out of {len(self.weights):,} columns\n"
            f"  log-likelihood  {float(self.log_likelihood):,.4f}\n"
            f"  solver          {self.convergence}"
        )
