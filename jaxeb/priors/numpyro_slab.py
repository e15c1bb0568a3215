"""Components whose ranges differ, which NumPyro's mixtures do not take as they come."""

import jax.numpy as jnp
from numpyro.distributions import Distribution, constraints

from jaxeb.core.arrays import Array


class Placed(Distribution):
    """`centre + scale * standard`, with a density of 0 outside its range."""

    support = constraints.real
    pytree_data_fields = ("standard", "centre", "scale")

    def __init__(self, standard: Distribution, centre: Array, scale: Array) -> None:
        self.standard, self.centre, self.scale = standard, centre, scale
        super().__init__(standard.batch_shape)

    @property
    def mean(self) -> Array:
        return self.centre + self.scale * self.standard.mean

    @property
    def variance(self) -> Array:
        return self.scale**2 * self.standard.variance

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.centre + self.scale * self.standard.sample(key, sample_shape)

    def log_prob(self, value: Array) -> Array:
        standard = (value - self.centre) / self.scale
        inside = self.standard.support(standard) & jnp.isfinite(standard)
        density = self.standard.log_prob(jnp.where(inside, standard, self.standard.mean))
        return jnp.where(inside, density - jnp.log(jnp.abs(self.scale)), -jnp.inf)
