"""A first estimate of the coefficients, from the normal random-effects model."""

import numpy as np

from jaxeb.core.covariates import column_label
from jaxeb.core.extremes import larger
from jaxeb.core.frames import Names
from jaxeb.core.places import namespace
from jaxeb.core.pytree import Array, is_traced
from jaxeb.data.panel import PanelData
from jaxeb.data.panel_rows import PILOT_ROUNDS, median_where

INDEPENDENT = 1e-12  # the share of a covariate's variation that the others must leave unexplained
ROUNDED_AWAY = 1e-28


def covariate_centre(panel: PanelData) -> Array:
    return panel.precision @ panel.covariate_mean / panel.precision.sum()


def typical_variance(panel: PanelData, otherwise: Array = 1.0) -> Array:
    variances = panel.squares / namespace(panel.count).maximum(panel.count - 1, 1)
    return median_where(panel.varies(), variances, otherwise)


def random_effects(panel: PanelData, typical: Array) -> tuple[Array, Array]:
    """Generalised least squares within and between the units, and its covariance.

    Outlying units are given less weight, round by round.
    """
    xp, counted, coef = namespace(panel.mean), ~panel.missing(), panel.pilot[0]
    variances = (panel.squares + 4 * typical) / (panel.count + 3)
    noise = variances / xp.where(counted, panel.precision, 1.0)
    within = xp.tensordot(1 / variances, panel.covariate_squares, 1)
    for _ in range(PILOT_ROUNDS if len(coef) else 1):
        adjusted = panel.adjusted(coef, covariate_centre(panel))
        errors = counted * (adjusted.mean - median_where(counted, adjusted.mean, 0.0))
        spread = 2 * median_where(counted, errors**2, 0.0)
        weights = counted / (noise + larger(spread, errors**2 / 9))
        x = panel.covariate_mean - weights @ panel.covariate_mean / weights.sum()
        information = within + x.T * weights @ x
        scales = xp.outer(*[xp.sqrt(xp.diag(information))] * 2)
        covariance = xp.linalg.inv(information / scales) / scales
        coef = coef + covariance @ ((1 / variances) @ adjusted.cross + (weights * errors) @ x)
    return coef, (covariance + covariance.T) / 2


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
