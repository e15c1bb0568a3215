"""The quantiles of a mixture, exact at its point masses and far in its tails."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import lax

from jaxeb.core import runner
from jaxeb.core.arrays import Array
from jaxeb.priors.normal import Normal

if TYPE_CHECKING:
    from jaxeb.priors.mixture import Mixture

MAX_STEPS = 100
PRECISION = 1e-7  # of a Newton step, in the log of the tail. It leaves about its square

# The value, its bracket, whether it is done, the number of steps, and the last two step sizes.
_State = tuple[Array, Array, Array, Array, Array | int, Array, Array]


@runner.kernel()
def mixture_quantile(mixture: "Mixture", level: Array) -> Array:
    # Each level is measured in its own tail, which keeps its digits.
    side, share = jnp.where(level > 0.5, -1.0, 1.0), jnp.minimum(level, 1 - level)
    found, atom = _search(*lax.stop_gradient((mixture, level, side, share)))
    on_atom = atom.any(axis=-1)
    place = jnp.sum(atom * mixture.components.point_masses()[1], axis=-1) / jnp.maximum(
        atom.sum(axis=-1), 1
    )

    def misfit(value: Array) -> Array:
        return jnp.where(on_atom, value - place, mixture.tail(value, side) - share)

    found = lax.custom_root(misfit, found, lambda _, x: x, lambda g, y: y / g(jnp.ones_like(y)))
    return found + 0 * mixture.mean


def _search(mixture: "Mixture", level: Array, side: Array, share: Array) -> tuple[Array, Array]:
    """Newton's method on the log of the tail, within a bracket. Also the point masses reached."""
    parts, used, sd = mixture.components, mixture.weights > 0, mixture.sd
    # The mixture's quantile lies among those of its components.
    lows, highs = parts.bracket(level[..., None])
    low, high = jnp.where(used, lows, jnp.inf).min(-1), jnp.where(used, highs, -jnp.inf).max(-1)
    points, places = parts.point_masses()
    masses, places = jnp.broadcast_arrays(mixture.weights * points, places)
    heaviest = jnp.take_along_axis(places, masses.argmax(-1, keepdims=True), -1)[..., 0]
    guess = jnp.clip(Normal.unchecked(mean=mixture.mean, var=sd**2).inverse_cdf(level), low, high)

    def advance(state: _State) -> _State:
        value, low, high, done, count, last, before = state
        tail, density = mixture.tail(value, side), mixture.average(parts.pdf(value[..., None]))
        mass = jnp.sum(masses * (places == value[..., None]), axis=-1)
        below = jnp.where(side > 0, tail < share, tail - mass > share)
        on_atom = (mass > 0) & (tail - mass < share) & (share <= tail)
        low = jnp.where(below, jnp.maximum(value, low), low)
        high = jnp.where(below, high, jnp.minimum(value, high))
        step = side * jnp.log(share / tail) * tail / density
        trial = jnp.where((count == 0) & (mass > 0), guess, value + step)
        # Steps that do not shrink fast enough give way to bisection.
        inside = (trial >= low) & (trial <= high) & (abs(step) <= before / 2)
        close = inside & (abs(step) * density < PRECISION * tail) & (mass == 0)
        moved = jnp.where(done | on_atom, value, jnp.where(inside, trial, (low + high) / 2))
        done |= on_atom | close | ~(high - low > 1e-15 * sd)
        return moved, low, high, done, count + 1, abs(moved - value), last

    extreme = ~((level > 0) & (level < 1))
    start = jnp.where(masses.max(-1) > 0, heaviest, guess)
    start = jnp.where(extreme | (low == high), jnp.where(level == 0, low, high), start)
    unlimited = jnp.full_like(start, jnp.inf)
    state: _State = start, low, high, extreme | ~(low < high), 0, unlimited, unlimited
    value = lax.while_loop(lambda s: ~s[3].all() & (s[4] < MAX_STEPS), advance, state)[0]
    atom = (masses > 0) & (abs(places - value[..., None]) <= 2e-15 * sd[..., None])
    return jnp.where(atom.any(-1), jnp.where(atom, places, -jnp.inf).max(-1), value), atom
