"""A fitted prior together with its data."""

from typing import TYPE_CHECKING

import numpy as np

from jaxeb.core.pytree import Array, Pytree, is_traced
from jaxeb.data.base import Data
from jaxeb.distributions.discrete import Discrete
from jaxeb.distributions.posterior import Posterior
from jaxeb.solvers.convergence import Convergence

if TYPE_CHECKING:
    import pandas as pd


class Fit(Pytree):
    """A prior estimated from `data`. `estimate` holds the posterior means, in the input's order."""

    data: Data
    prior: Discrete
    estimate: Array
    log_likelihood: Array
    convergence: Convergence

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

    def summaries(self) -> dict[str, Array]:
        """The result columns of every table of this fit."""
        return {"posterior_mean": self.estimate, "posterior_sd": self.posterior().sd}

    def to_frame(self) -> "pd.DataFrame":
        """One row per unit, under the input's labels: the data, then the posterior mean and sd."""
        import pandas as pd

        if is_traced(self):
            raise TypeError("to_frame() needs concrete values: call it outside jit and vmap")
        inputs = {name: getattr(self.data, name) for name in self.data.field_names()}
        columns = {name: np.array(values) for name, values in (inputs | self.summaries()).items()}
        return pd.DataFrame(columns, index=self.data.labels)

    def __repr__(self) -> str:
        if is_traced(self) or np.ndim(self.log_likelihood):
            return f"Fit({self.data!r}, traced or batched)"
        return (
            f"Fit to {self.data!r}\n"
            f"  prior           {self.prior!r}\n"
            f"  log-likelihood  {float(self.log_likelihood):,.4f}\n"
            f"  solver          {self.convergence}"
        )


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
