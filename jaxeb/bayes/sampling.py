"""Drawing from a model's posterior by NUTS or by SVI, compiled once for data of a similar size."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optax
from numpyro import distributions as dist
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO, init_to_value
from numpyro.infer.autoguide import AutoMultivariateNormal
from numpyro.infer.hmc import hmc
from numpyro.infer.util import log_density

from jaxeb.bayes.coordinates import Coordinates, Sites
from jaxeb.bayes.diagnostics import Diagnostics
from jaxeb.core.arrays import Array, Scalar
from jaxeb.core.checks import as_count, as_level
from jaxeb.core.pytree import Pytree, Static
from jaxeb.priors.base import as_key
from jaxeb.solvers.convergence import Status

MAX_BATCHES = 8  # of draws, when the user leaves their number open
BATCH = 1000
SVI_STEPS, SVI_PARTICLES = 500, 4


class Sampler(NamedTuple):
    key: Array
    method: str
    draws: int | None
    warmup: int
    chains: int
    target_accept: float

    @classmethod
    def checked(
        cls,
        key: int | Array,
        method: str,
        draws: int | None,
        warmup: int,
        chains: int,
        target: Scalar,
    ) -> "Sampler":
        if method not in ("nuts", "svi"):
            raise ValueError(f"method must be 'nuts' or 'svi'; got {method!r}")
        target = as_level(target, "target_accept")
        draws = None if draws is None else as_count("draws", draws, minimum=4)
        counts = as_count("warmup", warmup), as_count("chains", chains, minimum=2)
        return cls(as_key(key), method, draws, *counts, float(target))


class Target(Pytree):
    """`model(*arguments)`, seen through `coordinates`. The model's factor is named "units"."""

    model: Static
    arguments: tuple[Any, ...]
    coordinates: Coordinates

    def energy(self, point: Array) -> Array:
        return self.evaluate(point)[0]

    def evaluate(self, point: Array) -> tuple[Array, Sites, Array]:
        """Minus the log posterior, the parameters and the log-likelihood."""
        sites, log_jacobian = self.coordinates.sites(point)
        arguments = [each.value if isinstance(each, Static) else each for each in self.arguments]
        with numpyro.validation_enabled(False), numpyro.handlers.block():
            joint, trace = log_density(self.model.value, arguments, {}, sites)
        log_likelihood = trace.pop("units")["fn"].log_factor.sum()
        return (
            -joint - log_jacobian,
            {name: site["value"] for name, site in trace.items()},
            log_likelihood,
        )


class Run(NamedTuple):
    """`sites` and `log_likelihood` have the draws along their first axis. `chains` has NumPyro's
    fields, chains by draws, and is None for SVI."""

    sites: Sites
    log_likelihood: Array
    diagnostics: Diagnostics
    chains: Any

    def thinned(self, most: int) -> Sites:
        count = len(self.log_likelihood)
        rows = np.linspace(0, count - 1, min(most, count), dtype=int)
        return {name: values[rows] for name, values in self.sites.items()}

    def as_mcmc(self, model: Callable[..., Any], *arguments: Any) -> MCMC | None:
        """These draws, recorded as a run of `model(*arguments)`."""
        if self.chains is None:
            return None
        chains, draws = self.chains["diverging"].shape
        latent = {name: None for name in self.sites if name not in ("lam", "delta")}
        recorded = self.chains, SimpleNamespace(z=latent)
        mcmc = MCMC(
            NUTS(model), num_warmup=0, num_samples=draws, num_chains=chains,
            chain_method=lambda _: lambda _: recorded, progress_bar=False,
        )  # fmt: skip
        mcmc.run(jax.random.key(0), *arguments)
        mcmc.chain_method, mcmc.num_warmup = "sequential", draws
        return mcmc


def sample(
    target: Target, sampler: Sampler, watch: Callable[[Sites], list[Array]], adapt: bool
) -> Run:
    """`watch` gives the quantities whose mixing is checked, and `adapt` is for the mass matrix."""
    target = jax.device_put(target)
    return (
        _svi(target, sampler) if sampler.method == "svi" else _nuts(target, sampler, watch, adapt)
    )


def _nuts(
    target: Target, sampler: Sampler, watch: Callable[[Sites], list[Array]], adapt: bool
) -> Run:
    settings = sampler.warmup, sampler.draws or BATCH, sampler.target_accept, adapt
    states = [
        _start_chain(settings, target, key) for key in jax.random.split(sampler.key, sampler.chains)
    ]
    advance, batches = _advance.lower(settings, target, states[0]).compile(), []

    def run_chain(state: Any) -> Any:
        with jax.enable_x64(True):
            state, record = advance(target, state)
            return state, jax.device_get(record)

    with ThreadPoolExecutor(sampler.chains) as pool:
        for _ in range(1 if sampler.draws else MAX_BATCHES):
            states, records = map(list, zip(*pool.map(run_chain, states), strict=True))
            batches.append(jax.tree.map(lambda *chains: np.stack(chains), *records))
            chains = jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *batches)
            log_likelihood = chains.pop("log_likelihood")
            watched = [log_likelihood, *watch(chains["z"])]
            values = np.concatenate([a.reshape(*log_likelihood.shape, -1) for a in watched], -1)
            diagnostics = Diagnostics.of_chains(values, int(chains["diverging"].sum()))
            if diagnostics.status != Status.UNMIXED:
                break
    sites = jax.tree.map(lambda each: each.reshape(-1, *each.shape[2:]), chains["z"])
    return Run(sites, log_likelihood.ravel(), diagnostics, chains)


def _kernel(settings: tuple[Any, ...], target: Target, key: Array) -> tuple[Any, Any]:
    """A chain's first state, and its transition."""
    warmup, _, target_accept, adapt = settings
    initialise, transition = hmc(target.energy, algo="NUTS")
    jitter, key = jax.random.split(key)
    start = target.coordinates.start()
    start += jax.random.uniform(jitter, start.shape, minval=-2.0, maxval=2.0)
    options = {"target_accept_prob": target_accept, "adapt_mass_matrix": adapt, "step_size": 0.3}
    return initialise(start, warmup, rng_key=key, **options), transition


@functools.partial(jax.jit, static_argnums=0)
def _start_chain(settings: tuple[Any, ...], target: Target, key: Array) -> Any:
    return _kernel(settings, target, key)[0]


@functools.partial(jax.jit, static_argnums=0)
def _advance(settings: tuple[Any, ...], target: Target, state: Any) -> tuple[Any, dict[str, Any]]:
    """One batch of draws, after any warm-up that is still due."""
    warmup, draws = settings[:2]
    transition = _kernel(settings, target, state.rng_key)[1]

    def fields(state: Any) -> dict[str, Array]:
        names = "z", "diverging", "num_steps", "accept_prob", "energy", "potential_energy"
        return {name: getattr(state, name) for name in names}

    def step(index: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        state, slot = transition(carry[0]), jnp.maximum(index, 0)
        return state, jax.tree.map(
            lambda all_, one: all_.at[slot].set(one), carry[1], fields(state)
        )

    blank = jax.tree.map(lambda one: jnp.zeros((draws, *one.shape), one.dtype), fields(state))
    state, record = jax.lax.fori_loop(jnp.minimum(state.i - warmup, 0), draws, step, (state, blank))
    _, sites, log_likelihood = jax.lax.map(target.evaluate, record["z"])
    return state, record | {"z": sites, "log_likelihood": log_likelihood}


def _svi(target: Target, sampler: Sampler) -> Run:
    count = sampler.draws or BATCH
    log_weights, sites, log_likelihood = jax.device_get(_variational(count, target, sampler.key))
    weights = np.nan_to_num(np.exp(log_weights - log_weights.max()), nan=1e-100)
    diagnostics, rows = Diagnostics.of_weights(weights, SVI_STEPS), np.arange(count)
    if diagnostics.converged:
        # Resampling by the importance weights takes out what error the approximation has.
        rows = np.searchsorted(np.cumsum(weights), (rows + 0.5) / count * weights.sum())
    sites = {name: values[rows] for name, values in sites.items()}
    return Run(sites, log_likelihood[rows], diagnostics, None)


@functools.partial(jax.jit, static_argnums=0)
def _variational(count: int, target: Target, key: Array) -> tuple[Array, Sites, Array]:
    """The log importance weights, parameters and log-likelihoods of draws from a fitted normal."""
    start, (fitting, drawing) = target.coordinates.start(), jax.random.split(key)

    def model() -> None:
        point = numpyro.sample(
            "point", dist.ImproperUniform(dist.constraints.real, (), start.shape)
        )
        numpyro.factor("posterior", -target.energy(point))

    guide = AutoMultivariateNormal(
        model, init_loc_fn=init_to_value(values={"point": start}), init_scale=0.5
    )
    optimizer = optax.adam(optax.cosine_decay_schedule(0.1 / len(start) ** 0.25, SVI_STEPS))
    svi = SVI(model, guide, optimizer, Trace_ELBO(SVI_PARTICLES, vectorize_particles=False))
    normal = guide.get_posterior(svi.run(fitting, SVI_STEPS, progress_bar=False).params)
    points = normal.sample(drawing, (count,))
    energy, sites, log_likelihood = jax.lax.map(target.evaluate, points)
    return -energy - normal.log_prob(points), sites, log_likelihood
