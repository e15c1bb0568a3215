"""The covariance of a panel's coefficients, allowing for the overfitting of the prior."""

from jaxeb.core import xp
from jaxeb.core.arrays import Array
from jaxeb.solvers.panel.coefficients import Point
from jaxeb.solvers.panel.likelihood import Profile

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
