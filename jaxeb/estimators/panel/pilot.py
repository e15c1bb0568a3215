"""A first estimate of the coefficients, from the normal random-effects model."""

import numpy as np

from jaxeb.core.checks import namespace
from jaxeb.core.covariates import Names, column_label
from jaxeb.core.pytree import Array, is_traced
from jaxeb.data.panel import PanelData

INDEPENDENT = 1e-12  # the share of a covariate's variation that the others must leave unexplained
ROUNDED_AWAY = 1e-28


def covariate_centre(panel: PanelData) -> Array:
    return panel.precision @ panel.covariate_mean / panel.precision.sum()


def random_effects(panel: PanelData, typical_variance: Array) -> tuple[Array, Array]:
    """Generalised least squares within and between the units, and its covariance."""
    xp, counted, pilot = namespace(panel.mean), ~panel.missing(), panel.pilot[0]
    within = panel.adjusted(pilot, covariate_centre(panel))
    variances = (within.squares + 4 * typical_variance) / (within.count + 3)
    noise = variances / xp.where(counted, panel.precision, 1.0)
    errors = counted * (within.mean - within.mean[xp.argmax(counted)])
    spread = (counted * (errors - errors.sum() / counted.sum()) ** 2).sum() / counted.sum()
    weights = counted / (noise + spread)
    x = panel.covariate_mean - weights @ panel.covariate_mean / weights.sum()
    information = xp.tensordot(1 / variances, panel.covariate_squares, 1) + x.T * weights @ x
    scale = xp.sqrt(xp.diag(information))
    covariance = xp.linalg.inv(information / xp.outer(scale, scale)) / xp.outer(scale, scale)
    score = (1 / variances) @ within.cross + (weights * errors) @ x
    return pilot + covariance @ score, (covariance + covariance.T) / 2


def check_covariates(panel: PanelData, names: Names) -> Array:
    """Raise for the first covariate that a constant and the earlier ones explain. Under a trace,
    return whether there is none."""
    xp, centre = namespace(panel.mean), covariate_centre(panel)
    x = panel.covariate_mean - centre
    left = total = panel.covariate_squares.sum(axis=0) + x.T * panel.precision @ x
    smallest = INDEPENDENT * xp.diag(total) + ROUNDED_AWAY * panel.precision.sum() * centre**2
    sound = np.True_
    for index in range(len(total)):
        sound &= left[index, index] > smallest[index]
        if not is_traced(sound) and not sound:
            raise ValueError(
                f"{column_label('covariates', names, index)} is collinear with a constant and the "
                "columns before it, so coef is not identified; drop it"
            )
        left = left - xp.outer(left[index], left[index]) / left[index, index]
    return sound
