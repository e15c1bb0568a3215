"""The maximum, curvature and contours of a profile log-likelihood with exact gradients.

Each evaluation is a whole mixture fit, started from that of a nearby point.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, select
from jaxeb.core.steps import backtrack
from jaxeb.solvers.mixture.progress import Count

MAX_STEPS = 100
SETTLED = 1e-5  # nats
LONGEST_STEP = 20.0  # standard errors
PROBE = 4.0  # standard errors


class Point(NamedTuple):
    coef: Array
    value: Array | float
    gradient: Array
    fit: Any  # what `Evaluate` keeps for a warm start


Evaluate = Callable[[Array, Point], Point]
_Sides: TypeAlias = tuple[Array, Array, Point, Count]


class Climb(NamedTuple):
    point: Point
    covariance: Array
    rate: Array | float
    steps: Count

    def gap(self) -> Array:
        """What a Newton step is predicted to gain."""
        return self.point.gradient @ self.covariance @ self.point.gradient / 2


def climb(evaluate: Evaluate, start: Point, covariance: Array) -> Climb:
    """BFGS with backtracking. Directions in which `covariance` is 0 stay fixed."""

    def advance(state: Climb) -> Climb:
        here, covariance = state.point, state.covariance
        length = xp.minimum(state.rate, LONGEST_STEP / xp.sqrt(2 * state.gap()))
        step = length * covariance @ here.gradient
        there = evaluate(here.coef + step, here)
        change = here.gradient - there.gradient
        curvature = step @ change
        concave = curvature > 0.05 * step @ here.gradient
        scaled = step / xp.where(concave, curvature, 1.0)
        projection = xp.eye(len(step)) - xp.outer(scaled, change)
        updated = projection @ covariance @ projection.T + xp.outer(scaled, step)
        updated, onward = select(concave, (updated, 1.0), (covariance, 2 * length))
        moved, rate = backtrack(
            there.value > here.value, (there, updated), (here, covariance), onward, length
        )
        return Climb(*moved, rate, state.steps + 1)

    def unfinished(state: Climb) -> Array:
        return (state.gap() > SETTLED) & (state.rate > 1e-6) & (state.steps < MAX_STEPS)

    return runner.loop(unfinished, advance, Climb(start, covariance, np.float64(1), np.int64(0)))


def probe(evaluate: Evaluate, top: Point, covariance: Array) -> tuple[Array, Point, Array]:
    """A new covariance from the profile about four standard errors either side of `top`, the best
    point seen, and whether those distances turned out about right.

    The profile ripples as atoms pass between grid points, so its Hessian at one point misleads.
    """
    size = len(covariance)
    axes = PROBE * xp.linalg.cholesky(covariance).T

    def add_side(state: _Sides) -> _Sides:
        slopes, falls, best, count = state
        axis, sign = 1.0 * (np.arange(size) == count // 2), 1 - 2 * (count % 2)
        point = evaluate(top.coef + sign * axis @ axes, top)
        slopes = slopes - sign * xp.outer(axis, axes @ point.gradient) / 2
        falls = falls + axis * (top.value - point.value)
        return slopes, falls, select(point.value > best.value, point, best), count + 1

    start: _Sides = (xp.zeros((size, size)), xp.zeros(size), top, np.int64(0))
    slopes, falls, best, _ = runner.loop(lambda state: state[3] < 2 * size, add_side, start)
    # Values give the curvature along each axis, and gradients give what lies between the axes.
    root = xp.sqrt(xp.maximum(falls, PROBE**2 / 16))
    along = xp.sqrt(xp.maximum(xp.diag(slopes), root**2))
    between = (slopes + slopes.T) / 2 / xp.outer(along, along) * (1 - xp.eye(size))
    values, vectors = xp.linalg.eigh(between + xp.eye(size))
    inverse = vectors / xp.maximum(values, 0.05) @ vectors.T / xp.outer(root, root)
    ratios = xp.linalg.eigvalsh(inverse) * PROBE**2
    return axes.T @ inverse @ axes, best, ((ratios > 0.5) & (ratios < 2)).all()


def walk(evaluate: Evaluate, top: Point, covariance: Array, coefs: Array) -> list[Point]:
    """The profile at each row of `coefs`, working outward from the nearest point so far."""
    places = (coefs - top.coef) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    nearest, distances = [top] * len(coefs), (places**2).sum(axis=1)
    points = {}
    for index in np.argsort(distances):
        points[index] = evaluate(coefs[index], nearest[index])
        from_here = ((places - places[index]) ** 2).sum(axis=1)
        for other in np.flatnonzero(from_here < distances):
            nearest[other], distances[other] = points[index], from_here[other]
    return [points[index] for index in range(len(coefs))]


def interval_end(
    evaluate: Evaluate, top: Point, covariance: Array, index: int, deviations: float
) -> float:
    """Where the signed root of the likelihood ratio for one coefficient equals `deviations`.

    The others are maximised out. It is infinite if the profile never falls that far.
    """
    direction = covariance[index] / np.sqrt(covariance[index, index]) * np.sign(deviations)
    given = covariance - np.outer(direction, direction)
    given[index], given[:, index] = 0.0, 0.0
    target, inside, outside, near = abs(deviations), 0.0, np.inf, top
    reached, distance = 0.0, target
    for _ in range(MAX_STEPS // 3):
        start = evaluate(near.coef + (distance - reached) * direction, near)
        near, reached = climb(evaluate, start, given).point, distance
        root = np.sqrt(2 * max(top.value - near.value, 0.0))
        if abs(root - target) < 1e-3 or outside - inside < 1e-4:
            return float(near.coef[index])
        inside, outside = (distance, outside) if root < target else (inside, distance)
        slope = -near.gradient[index] * direction[index]
        newton = distance + (target - root) * root / slope if slope * root > 0 else np.inf
        limit = min(outside, 3 * distance)
        distance = newton if inside < newton < limit else (inside + limit) / 2
    return np.sign(deviations) * np.inf if outside == np.inf else np.nan
