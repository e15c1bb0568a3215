"""A Dirichlet prior on the mixing weights of a grid, for any family."""

import numpy as np
from numpy.typing import ArrayLike

from jaxeb.bayes.coordinates import WeightCoordinates
from jaxeb.bayes.fits import UNIT_DRAWS, Averaging, BayesFit
from jaxeb.bayes.models import dirichlet_model
from jaxeb.bayes.sampling import Sampler, Target, sample
from jaxeb.core import runner
from jaxeb.core.arrays import Array, Scalar, fine_size_class, pad, take
from jaxeb.core.checks import as_number, as_weights, require_concrete
from jaxeb.core.findings import enforce
from jaxeb.core.pytree import Static
from jaxeb.estimators.nonparametric.grid import concrete_grid
from jaxeb.estimators.review import review_units
from jaxeb.families.base import Data, require_scalar_theta
from jaxeb.priors.cells import log_likelihoods
from jaxeb.priors.discrete import Discrete
from jaxeb.priors.draws import DiscreteDraws
from jaxeb.priors.posterior import Posterior
from jaxeb.reduce.rows import distinct

CONCENTRATION = 1.0
MAX_ENTRIES, MAX_WEIGHTS = 2**25, 1024
FEWEST_ATOMS = 34
WATCHED = 9  # quantiles of the prior


@runner.host_entry
def dirichlet(
    data: Data,
    grid: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    *,
    key: int | Array = 0,
    concentration: float = CONCENTRATION,
    method: str = "nuts",
    draws: int | None = None,
    warmup: int = 300,
    chains: int = 4,
    target_accept: float = 0.9,
) -> BayesFit:
    """Fit a prior of any shape by full Bayes.

    Args:
        data: The observations, of any family.
        grid: The atoms, or a number of them to space equally. The default covers the data, at a
            spacing of about half a standard error.
        weights: How many units each row stands for.
        concentration: How many units the belief in equal weights is worth.
        key, method, draws, warmup, chains, target_accept: As for `normal`.
    """
    require_scalar_theta(data, "eb.bayes.panel")
    sampler = Sampler.checked(key, method, draws, warmup, chains, target_accept)
    require_concrete("bayes.dirichlet", data, grid, weights)
    weights = as_weights(weights, len(data), data.labels)
    review_units(data, weights)
    weights = weights * ~data.missing()
    used = np.flatnonzero(weights)
    first, group = distinct(take(data, used))
    rows, counts = take(data, used[first]), np.bincount(group, weights[used])

    atoms = np.sort(concrete_grid(rows, grid, counts, FEWEST_ATOMS))
    check_size(len(rows), len(atoms), len(atoms), MAX_ENTRIES)
    logs = pad(log_likelihoods(rows, atoms), size := fine_size_class(len(rows)))
    best, possible = logs.max(axis=1), np.ones(len(data), bool)
    possible[used] = np.isfinite(best[group])
    enforce({"the log-likelihood must have a finite value on the grid": possible})
    likelihoods, counts = np.exp(logs - best[:, None]), pad(counts, size, 0.0)
    arguments = likelihoods, as_concentration(concentration), counts
    start = counts @ (likelihoods / likelihoods.sum(axis=1, keepdims=True)) / counts.sum()
    coordinates = WeightCoordinates.of({"weights": start}, counts.sum(), arguments[1])
    run = sample(
        Target(Static(dirichlet_model), arguments, coordinates), sampler, _watch, adapt=False
    )
    mcmc = run.as_mcmc(dirichlet_model, likelihoods[: len(rows)], arguments[1], counts[: len(rows)])
    run.diagnostics.announce()
    drawn = DiscreteDraws(Static(True), atoms, run.thinned(UNIT_DRAWS)["weights"])
    prior = Discrete.unchecked(atoms=atoms, weights=run.sites["weights"].mean(axis=0))
    estimate = Posterior.unchecked(prior=drawn, data=data).mean
    log_likelihood = run.log_likelihood.mean() + counts @ best
    procedure = Averaging(weights)
    fit = BayesFit(
        data, estimate, prior, log_likelihood, run.diagnostics, procedure, run.sites, drawn
    )
    return fit.replace(_mcmc=mcmc)


def as_concentration(concentration: Scalar) -> Array:
    if not (value := np.asarray(as_number("concentration", concentration))) > 0:
        raise ValueError(f"concentration must be positive; got {concentration}")
    return value


def check_size(units: int, atoms: int, weights: int, entries: int) -> None:
    if weights > MAX_WEIGHTS or units * atoms > entries:
        raise ValueError(
            f"{units:,} distinct units by {atoms:,} atoms is too large to sample (the limits are "
            f"{MAX_WEIGHTS:,} weights and {entries:,} entries); use a smaller grid, or the NPMLE"
        )


def cumulative(weights: Array) -> Array:
    """The cdf of each draw near the deciles of their average.

    Neighbouring atoms trade their weights, to no effect on any answer, so it is this that must mix.
    """
    below = np.cumsum(weights, axis=-1)
    average = below.reshape(-1, below.shape[-1]).mean(axis=0)
    places = np.searchsorted(average, (np.arange(WATCHED) + 1) / (WATCHED + 1))
    return below[..., np.unique(np.minimum(places, len(average) - 2))[: len(average) - 1]]


def _watch(sites: dict[str, Array]) -> list[Array]:
    return [cumulative(sites["weights"])]
