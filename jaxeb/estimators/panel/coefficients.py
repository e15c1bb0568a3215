"""A panel's coefficients: a first estimate from normal random effects, and the last covariance."""

import numpy as np

from jaxeb.core import xp
from jaxeb.core.arrays import Array, Scalar, larger, median_where
from jaxeb.core.covariates import column_label
from jaxeb.core.findings import require
from jaxeb.core.frames import Names
from jaxeb.families.panel import PanelData
from jaxeb.families.panel_rows import PILOT_ROUNDS
from jaxeb.solvers.panel.coefficients import Point
from jaxeb.solvers.panel.likelihood import Profile

INDEPENDENT = 1e-12  # the share of a covariate's variation that the others must leave unexplained
ROUNDED_AWAY = 1e-28


def typical_variance(panel: PanelData, otherwise: Scalar = 1.0) -> Array:
    variances = panel.squares / xp.maximum(panel.count - 1, 1)
    return median_where(panel.varies(), variances, otherwise)


def random_effects(panel: PanelData, typical: Array) -> tuple[Array, Array]:
    """Generalised least squares within and between the units, and its covariance.

    Outlying units are given less weight, round by round.
    """
    counted, coef = ~panel.missing(), panel.pilot[0]
    variances = (panel.squares + 4 * typical) / (panel.count + 3)
    noise = variances / xp.where(counted, panel.precision, 1.0)
    within = xp.tensordot(1 / variances, panel.covariate_squares, 1)
    for _ in range(PILOT_ROUNDS if len(coef) else 1):
        adjusted = panel.adjusted(coef, panel.covariate_centre())
        errors = counted * (adjusted.mean - median_where(counted, adjusted.mean, 0.0))
        spread = 2 * median_where(counted, errors**2, 0.0)
        weights = counted / (noise + larger(spread, errors**2 / 9))
        x = panel.covariate_mean - weights @ panel.covariate_mean / weights.sum()
        information = within + x.T * weights @ x
        scales = xp.outer(*[xp.sqrt(xp.diag(information))] * 2)
        covariance = xp.linalg.inv(information / scales) / scales
        coef = coef + covariance @ ((1 / variances) @ adjusted.cross + (weights * errors) @ x)
    return coef, (covariance + covariance.T) / 2


def check_covariates(panel: PanelData, names: Names) -> Array | np.bool_:
    """Raise for the first covariate that a constant and the earlier ones explain. Under a trace,
    return whether there is none."""
    centre = panel.covariate_centre()
    x = panel.covariate_mean - centre
    left = total = panel.covariate_squares.sum(axis=0) + x.T * panel.precision @ x
    smallest = INDEPENDENT * xp.diag(total) + ROUNDED_AWAY * panel.precision.sum() * centre**2
    sound = np.True_
    for index in range(len(total)):
        sound &= left[index, index] > smallest[index]
        require(
            sound,
            f"{column_label('covariates', names, index)} is collinear with a constant and the "
            "columns before it, so coef is not identified; drop it",
        )
        left = left - xp.outer(left[index], left[index]) / left[index, index]
    return sound


MOST_SPENT = 0.5  # the share of the units that the prior's weights are taken to use up


def coefficient_covariance(profile: Profile, top: Point, of_profile: Array) -> Array:
    """The inverse curvature `of_profile`, widened in two ways that vanish as the units grow many.

    A fitted prior is rougher than the true one, so the scores vary more than the curvature says;
    where they do, their sandwich is used. And what the units' means tell of the coefficients has
    lost a degree of freedom to each of the prior's weights.
    """
    table = top.fit.table
    in_mean, within = profile.scores(top.coef, table)
    x = profile.panel.covariate_mean
    between = -in_mean[:, None] * (x - in_mean**2 @ x / (in_mean @ in_mean + 1e-300))
    root = xp.linalg.cholesky(of_profile)
    between, scores = between @ root, (between + within) @ root
    values, vectors = xp.linalg.eigh(scores.T @ scores)

    weights = (table > 0).sum()
    if profile.independent:
        weights = (table.sum(axis=0) > 0).sum() + (table.sum(axis=1) > 0).sum() - 1
    left = 1 - xp.minimum(weights / profile.size(), MOST_SPENT)
    whitened = vectors * xp.maximum(values, 1.0) @ vectors.T + (left**-2 - 1) * between.T @ between
    return root @ whitened @ root.T
