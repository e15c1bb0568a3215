"""Fitting a location and a scale by a normal pilot model, with empirical Bayes for the smoothing.

Each group of terms has a ridge penalty. Its size is learnt by the updates of Wood and Fasiolo
(2017), which remove a group that explains nothing.
"""

import numpy as np

from jaxeb.core.arrays import Array
from jaxeb.families.normal import NormalData
from jaxeb.priors.located import Basis, Surface

MAX_ROUNDS, SETTLED = 200, 1e-3
LARGEST_PENALTY = 1e12
MOST_UNITS = 2**17


def fit_surface(rows: NormalData, columns: list[Array]) -> tuple[Surface, float]:
    """The surface, and its effective number of parameters beyond the two intercepts."""
    basis, origin = Basis.of(columns), np.median(rows.estimate)
    unit = np.hypot(np.median(abs(rows.estimate - origin)), np.median(rows.se))
    # Past this many units, a surface of so few terms has nothing more to learn.
    some = np.random.default_rng(0).permutation(len(rows))[:MOST_UNITS]
    y, noise = (rows.estimate[some] - origin) / unit, (rows.se[some] / unit) ** 2
    design = basis.design([column[some] for column in columns], len(y))
    mean, scale = _Ridge(basis.groups()), _Ridge(basis.groups())

    for _ in range(MAX_ROUNDS):
        spread = np.exp(scale.coef @ design)
        variance, residuals = noise + spread, y - mean.coef @ design
        moved = mean.step(design, 1 / variance, residuals / variance)
        share, excess = spread / variance, (y - mean.coef @ design) ** 2 / variance - 1
        # Heavy tails make squared residuals less telling than the normal model takes them to be.
        dispersion = max(1.0, np.average(excess**2, weights=share**2) / 2)
        # A pull of half a nat for each unit of log variance keeps the scale from 0.
        score = (share * excess / 2 + 0.5 / len(y)) / dispersion
        moved += scale.step(design, (share**2 / 2 + 0.5 / len(y)) / dispersion, score, longest=1.0)
        if moved < SETTLED:
            break
    # The shape's own location absorbs an error in the average.
    centring = np.eye(len(design))
    centring[0] -= design @ (1 / variance) / (1 / variance).sum()
    covariance = centring.T @ mean.covariance @ centring
    surface = Surface(basis, origin, unit, mean.coef, covariance, scale.coef)
    return surface, mean.freedom + scale.freedom - 2


class _Ridge:
    def __init__(self, groups: np.ndarray) -> None:
        self.groups, self.coef, self.penalties = groups, np.zeros(len(groups)), 10.0 * (groups > 0)
        self.covariance, self.freedom = np.eye(len(groups)), 0.0

    def step(self, design: Array, weights: Array, scores: Array, longest: float = np.inf) -> float:
        """One step of Fisher scoring, and its size in squared standard errors."""
        information = design * weights @ design.T
        target = information @ self.coef + design @ scores
        # With the working model fixed, the penalties are cheap to update many times.
        for _ in range(5):
            self.covariance = np.linalg.inv(information + np.diag(self.penalties))
            used = np.maximum(np.diag(self.covariance @ information), 1e-300)
            squares = np.bincount(self.groups, (self.covariance @ target) ** 2)
            penalties = np.bincount(self.groups, used) / np.maximum(squares, 1e-300)
            self.penalties = np.clip(penalties, 1e-8, LARGEST_PENALTY)[self.groups] * (
                self.groups > 0
            )
        gradient = design @ scores - self.penalties * self.coef
        self.covariance = np.linalg.inv(information + np.diag(self.penalties))
        self.freedom, change = np.trace(self.covariance @ information), self.covariance @ gradient
        self.coef = self.coef + change / max(1.0, abs(change @ design).max() / longest)
        return float(change @ gradient)
