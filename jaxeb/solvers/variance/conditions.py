"""The optimality conditions of variance components, with the best mean put in."""

import jax.numpy as jnp

from jaxeb.core.arrays import Array
from jaxeb.core.sums import Requests
from jaxeb.solvers.implicit import Conditions, solution
from jaxeb.solvers.variance.profile import Objective, best_mean, expand


class AtMinimum(Conditions):
    units: Objective

    def residual(self, point: Array) -> Array:
        return expand(self.units, point, exact=True).gradient

    def expansion(self, point: Array) -> tuple[Array, Array]:
        return expand(self.units, point, exact=True)[1:3]


class MomentsMatch(Conditions):
    """The normal equations of the excess squared residuals' regression on the variance terms."""

    units: Objective

    def residual(self, point: Array) -> Array:
        coef = best_mean(self.units, point).coef

        def misfit(u: Objective) -> Requests:
            excess = u.noise + u.spread(point) - u.residual(coef) ** 2
            return [(u.weights * excess, u.variance_terms)]

        return self.units.sums(misfit)[0]


class NormalEquations(Conditions):
    metric: Array
    gradient: Array

    def residual(self, point: Array) -> Array:
        return self.metric @ point + self.gradient


def components_of(conditions: Conditions, found: Array) -> Array:
    """`found` as a function of the inputs. Components at 0 stay there."""
    return solution(conditions, found, found, jnp.inf)
