"""The fit of a likelihood matrix, which has weights but no prior."""

import numpy as np

from jaxeb.core.pytree import Array, Pytree, is_traced
from jaxeb.solvers.convergence import Convergence


class MixtureFit(Pytree):
    """Mixing weights for the columns of a likelihood matrix."""

    weights: Array
    log_likelihood: Array
    convergence: Convergence

    def __repr__(self) -> str:
        if is_traced(self) or np.ndim(self.log_likelihood):
            return f"MixtureFit(weights of shape {self.weights.shape}, traced or batched)"
        used = np.count_nonzero(np.asarray(self.weights))
        return (
            f"Mixture of {used:,} out of {len(self.weights):,} columns\n"
            f"  log-likelihood  {float(self.log_likelihood):,.4f}\n"
            f"  solver          {self.convergence}"
        )
