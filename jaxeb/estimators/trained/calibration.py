"""The uncertainty of a trained prior, whose shape may be wrong."""

from typing import Any

import numpy as np

from jaxeb.core.precision import in_float64
from jaxeb.core.transforms import on_host
from jaxeb.distributions.envelope import Envelope
from jaxeb.distributions.normal import Normal
from jaxeb.distributions.robust import Robust
from jaxeb.estimators.nonparametric.calibration import Smoothing
from jaxeb.solvers.curvature import count_parameters


class Training(Smoothing):
    @in_float64
    def calibrate(self, fit: Any) -> Any:
        if not isinstance(fit.prior, Normal):
            return Envelope(fit.prior, super().calibrate(fit), None)
        # Held-out residuals show the error in the fitted means, and the others hide it.
        if fit.held_out.any():
            return Robust.of(fit.data, fit.prior, self.weights * fit.held_out)
        data, prior, weights = on_host((fit.data, fit.prior, self.weights))
        information = np.nansum(weights / (data.se**2 + prior.var))
        means = count_parameters(fit.params) if np.ndim(prior.mean) else 1
        return Robust.of(data, prior, weights).replace(mean_doubt=means / information)
