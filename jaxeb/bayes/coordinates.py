"""Coordinates in which a model's posterior has a curvature near 1 everywhere.

The models keep their natural parameters, and the samplers move in these.
"""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from jaxeb.core.arrays import Array, Scalar
from jaxeb.core.pytree import Pytree
from jaxeb.estimators.normal.standard_form import StandardForm
from jaxeb.solvers.variance.profile import Objective, best_mean

Sites = dict[str, Array]

FEWEST_UNITS = 20  # a smaller sum would come near 0, where the shares change fast
TAIL = 40.0
LOWEST_LOG_ROOT = -150.0


class Coordinates(Pytree):
    def start(self) -> Array:
        raise NotImplementedError

    def sites(self, point: Array) -> tuple[Sites, Array]:
        """The values of the model's sample sites, and the log of the map's Jacobian."""
        raise NotImplementedError


class NormalCoordinates(Coordinates):
    """Each sd is `units` times a softplus, which makes 0 a gentle tail and not a funnel. Given the
    sds, the mean's parameters are standardised exactly. `fitted` are the sds to start from."""

    form: StandardForm
    objective: Objective
    units: Array
    fitted: Array

    def start(self) -> Array:
        return jnp.append(self.fitted / self.units, jnp.zeros(len(self.form.to_mean)))

    def sites(self, point: Array) -> tuple[Sites, Array]:
        raw, normal = jnp.split(point, [len(self.units)])
        sds = self.units * jax.nn.softplus(raw)
        sites, log_jacobian = {"sds": self.form.scale * sds}, jax.nn.log_sigmoid(raw).sum()
        if not len(normal):
            return sites, log_jacobian
        best = best_mean(self.objective, sds**2)
        if len(normal) == 1:
            error = normal / jnp.sqrt(best.pivots)
        else:
            error = solve_triangular(jnp.linalg.cholesky(best.curvature).T, normal)
        mean = self.form.mean(best.coef + error)
        return sites | {"mu": mean[0], "coef": mean[1:]}, log_jacobian - jnp.log(
            best.pivots
        ).sum() / 2


class WeightCoordinates(Coordinates):
    """Weights are shares of squared softpluses, whose sum is kept near the number of `units`.

    The squares then act as counts, whose roots have a steady variance, and an unused atom's weight
    can fall toward 0 along a tail that a sinh shortens.
    `initial` has the weights to start from, by site.
    Coefficients are `coef + root @ point`, with `root` a root of their covariance.
    """

    initial: Sites
    units: Scalar
    concentration: Array
    coef: Array
    root: Array

    @classmethod
    def of(
        cls,
        initial: Sites,
        units: float,
        concentration: Array,
        coef: Array | tuple[()] = (),
        covariance: Array | tuple[()] = (),
    ) -> Self:
        root = np.linalg.cholesky(np.reshape(covariance, (len(coef), len(coef))))
        return cls(
            initial, np.float64(max(units, FEWEST_UNITS)), concentration, np.asarray(coef), root
        )

    def start(self) -> Array:
        roots = [jnp.sqrt(self.units * self.initial[name]) for name in self.initial]
        return jnp.hstack([*(root - 3 * (root < 0.5) for root in roots), 0 * self.coef])

    def sites(self, point: Array) -> tuple[Sites, Array]:
        sites, log_jacobian = {}, jnp.zeros(())
        for name in self.initial:
            part, point = jnp.split(point, [len(self.initial[name])])
            tail = jnp.minimum(part, 0.0) / TAIL
            exact = jnp.maximum(part, 0.0) + TAIL * jnp.sinh(tail)
            raw = jnp.maximum(exact, LOWEST_LOG_ROOT)
            roots = jax.nn.softplus(raw)
            total = roots @ roots
            sites[name] = roots**2 / total
            log_jacobian += jnp.log(roots * jax.nn.sigmoid(raw) * jnp.cosh(tail)).sum()
            # A weight that would underflow is floored, and its Dirichlet density is made good.
            log_jacobian += 2 * self.concentration * jnp.mean(exact - raw)
            # The sum is free to have any distribution, and takes a gamma one.
            log_jacobian += (self.units - len(raw)) * jnp.log(total) - total
        return sites | {"coef": self.coef + self.root @ point}, log_jacobian
