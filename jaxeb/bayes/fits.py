"""Fits whose answers are averaged over draws of the hyperparameters."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import runner
from jaxeb.core.arrays import Array, Scalar
from jaxeb.core.checks import as_level
from jaxeb.core.pytree import Static
from jaxeb.families.base import Data
from jaxeb.priors.base import Distribution
from jaxeb.priors.draws import DiscreteDraws, PanelDraws
from jaxeb.priors.posterior import Posterior
from jaxeb.priors.terms import Terms
from jaxeb.results.fit import Fit
from jaxeb.results.normal_fit import NormalFit
from jaxeb.results.panel_fit import PanelFit
from jaxeb.results.procedure import Procedure

# Summaries of the units cost time in proportion to the draws, and gain little from more than this.
UNIT_DRAWS, PANEL_DRAWS = 1000, 250


class Averaging(Procedure):
    weights: Scalar = 1.0

    def frequencies(self) -> Scalar:
        return self.weights

    def feedback(self, fit: Fit) -> Scalar:
        """Tweedie's formula holds for the whole posterior, so its variance has the feedback."""
        return 0.0


class _Sampled:
    @property
    def mcmc(self) -> Any:
        """The run as a `numpyro.infer.MCMC`, which ArviZ reads. It is None for SVI."""
        return vars(self).get("_mcmc")

    def calibrated(self, new_data: Any = None, **terms: Any) -> Any:
        """The posterior itself, which has the uncertainty about the prior in it."""
        return self.posterior(new_data, **terms)  # type: ignore[attr-defined]


class BayesFit(_Sampled, Fit):
    """`prior` is the average of the priors drawn, and `draws` has each parameter's values."""

    draws: dict[str, Array]
    drawn: DiscreteDraws

    def posterior(self, new_data: Data | None = None) -> Posterior:
        """The posterior, which allows for the uncertainty about the prior."""
        posterior = super().posterior(new_data)
        return posterior.replace(prior=self.drawn) if new_data is None else posterior


class BayesNormalFit(_Sampled, NormalFit):
    """The hyperparameters are posterior means, but for `delta`, whose mean is infinite and which
    is a median. Their standard errors are posterior sds, and `draws` has their values."""

    draws: dict[str, Array]

    @property
    @runner.host_entry
    def delta_se(self) -> Array:
        """Half the width of the central 68% interval."""
        values = self.draws.get("delta", self.delta[None])
        return np.diff(np.quantile(values, [0.15866, 0.84134], axis=0), axis=0)[0] / 2

    def _prior_for(self, terms: Terms) -> Distribution:
        return self.prior.of_new_units().replace(terms=terms)


class BayesPanelFit(_Sampled, PanelFit):
    """`coef` and `coef_se` are posterior means and sds, and `draws` has each parameter's values.

    `prior` is the average of the tables drawn, with its means where `coef` puts them.
    """

    draws: dict[str, Array]
    drawn: PanelDraws

    def profile(self, coefs: ArrayLike) -> Array:
        raise TypeError("full Bayes has no profile likelihood; see fit.draws['coef']")

    @runner.host_entry
    def coef_interval(self, level: Scalar = 0.95) -> tuple[Array, Array]:  # type: ignore[override]
        """The ends of each coefficient's central credible interval."""
        level = as_level(level)
        if not len(self.coef):
            raise ValueError("the panel has no covariates, so there are no coefficients")
        lower, upper = np.quantile(self.draws["coef"], [(1 - level) / 2, (1 + level) / 2], axis=0)
        return lower, upper

    def _view(self, name: str, new_data: Data | None) -> Posterior:
        prior = self.drawn.replace(view=Static(name), seen=Static(new_data is None))
        return Posterior.unchecked(prior=prior, data=self._panel(new_data))
