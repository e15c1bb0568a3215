"""What a fit remembers of how it was made, and Stein's estimate of that procedure's risk."""

from typing import TYPE_CHECKING, Any

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, Scalar, nan_unless
from jaxeb.core.findings import warn
from jaxeb.core.pytree import Pytree
from jaxeb.families.base import Data
from jaxeb.uncertainty.left_out import LeftOut
from jaxeb.uncertainty.signs import NullLeaning, null_leaning
from jaxeb.uncertainty.smooth_prior import calibrated_prior

if TYPE_CHECKING:
    from jaxeb.results.fit import Fit


class Procedure(Pytree):
    """The arguments of an estimator, other than the data."""

    _is_input = True

    def feedback(self, fit: Any) -> Scalar:
        """The slope of each unit's estimate in its own observation, by way of the fitted prior."""
        raise NotImplementedError(
            f"a {type(fit).__name__} cannot be differentiated, so it has no Stein's estimate"
        )

    def calibrate(self, fit: Any) -> Any:
        """A prior, or the like, under which the fitted units' posteriors have honest tails."""
        raise NotImplementedError

    def null_leaning(self, fit: "Fit", data: Data, own: Array | None) -> NullLeaning | None:
        """A null-leaning prior for the fitted units' signs, if their calibration needs one."""
        return None

    def frequencies(self) -> Scalar:
        """How many units each row stands for."""
        return 1.0

    def weighs_by_precision(self) -> Scalar:
        return True


class WithoutNull(Procedure):
    """For a fit whose prior has no null, so that true zeros would get a sign."""

    @runner.host_entry
    def null_leaning(self, fit: "Fit", data: Data, own: Array | None) -> NullLeaning | None:
        if not data.normal_nodes:
            return None
        smooth = fit.calibration()
        if own is not None or not isinstance(smooth, LeftOut):
            smooth = calibrated_prior(data, self.frequencies())
        return null_leaning(data, self.frequencies(), smooth.components, own)


class Smoothing(WithoutNull):
    """For a fit whose uncertainty is that of the smooth prior. `weights` count the units."""

    weights: Scalar

    def frequencies(self) -> Scalar:
        return self.weights

    def calibrate(self, fit: Any) -> Any:
        return calibrated_prior(fit.data, self.weights)


def stein_risk(fit: "Fit", weighted: Scalar) -> Array:
    slopes = fit.procedure.feedback(fit)
    risk = average_risk(fit.data, fit.estimate, fit.posterior().sd, slopes, fit.procedure, weighted)
    risk = risk * nan_unless(fit.convergence.converged)
    if runner.known(xp.isnan(risk)):
        warn("the risk estimate is NaN, because the fit is not at a unique, converged optimum")
    return risk


@runner.routine()
def average_risk(
    data: Any, estimate: Array, sd: Array, feedback: Scalar, procedure: Procedure, weighted: Scalar
) -> Array:
    counted = ~data.missing()
    frequencies, noise = counted * procedure.frequencies(), xp.where(counted, data.se, 1.0) ** 2
    # With the prior fixed, the slope is the posterior variance over the noise (Tweedie's formula).
    fixed = xp.where(counted, estimate - data.estimate, 0.0) ** 2 - noise
    fixed = fixed + 2 * xp.where(counted, sd, 0.0) ** 2
    # A row's feedback is that of all the units that it stands for.
    total = frequencies * fixed + 2 * noise * xp.where(frequencies > 0, feedback, 0.0)
    precision = 1 / xp.where(weighted, noise, 1.0)
    return (precision * total).sum() / (precision * frequencies).sum()
