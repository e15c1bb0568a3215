"""A fitted prior together with its data."""

from typing import Any

import numpy as np

from jaxeb.core.checks import is_weighted
from jaxeb.core.pytree import Array, Pytree, is_traced
from jaxeb.data.base import Data
from jaxeb.data.normal import require_normal
from jaxeb.distributions.posterior import Posterior
from jaxeb.results.procedure import Procedure, stein_risk
from jaxeb.results.table import Result
from jaxeb.solvers.convergence import Convergence


class Fit(Result):
    """A prior estimated from `data`. `estimate` holds the posterior means, in the input's order."""

    prior: Any
    log_likelihood: Array
    convergence: Convergence
    procedure: Procedure | None

    def posterior(self, new_data: Data | None = None) -> Posterior:
        """The exact posterior under the fitted prior, for the fitted units or for new ones."""
        if new_data is not None and type(new_data) is not type(self.data):
            raise TypeError(
                f"new_data must be {type(self.data).__name__}, as the fitted data are; "
                f"got {type(new_data).__name__}"
            )
        return Posterior.unchecked(
            prior=self.prior, data=self.data if new_data is None else new_data
        )

    def sure(self, loss: str | None = None) -> Array:
        """Stein's estimate of the mean squared error of `estimate`, the prior's fitting included.

        `loss` is "weighted", by precision, or "unweighted". The default is the fit's own, if it has
        one, and else "weighted".
        """
        require_normal(self.data, "Stein's risk estimate")
        if self.procedure is None:
            raise NotImplementedError(
                f"a {type(self).__name__} cannot be differentiated, so it has no Stein's estimate"
            )
        own = self.procedure.weighs_by_precision()
        return stein_risk(self, own if loss is None else is_weighted(loss))

    def summaries(self) -> dict[str, Array]:
        return {"posterior_mean": self.estimate, "posterior_sd": self.posterior().sd}

    def _lines(self) -> dict[str, str]:
        return {
            "prior": repr(self.prior),
            "log-likelihood": f"{float(self.log_likelihood):,.4f}",
            "solver": str(self.convergence),
        }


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
