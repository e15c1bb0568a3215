"""Whether draws can be trusted."""

import numpy as np
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from scipy import special, stats

from jaxeb.core.arrays import Scalar
from jaxeb.solvers.convergence import Convergence, Status

# The first two are the advice of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).
LARGEST_R_HAT, SMALLEST_ESS = 1.01, 400
LARGEST_PARETO_K = 0.7


class Diagnostics(Convergence):
    """The worst `r_hat` and `ess` over the parameters, and the count of divergent transitions.

    For SVI, `ess` and `pareto_k` describe the importance weights. What does not apply is NaN.
    """

    r_hat: Scalar
    ess: Scalar
    divergences: Scalar
    pareto_k: Scalar

    @classmethod
    def of_chains(cls, values: np.ndarray, divergences: int) -> "Diagnostics":
        """`values` are chains by draws by quantities."""
        bulk, spread = (
            _normal_scores(values),
            _normal_scores(abs(values - np.median(values, (0, 1)))),
        )
        with np.errstate(all="ignore"):
            r_hat = np.max([split_gelman_rubin(bulk), split_gelman_rubin(spread)])
            ess = np.min(effective_sample_size(bulk))
        mixed = r_hat < LARGEST_R_HAT and ess >= SMALLEST_ESS
        status = Status.DIVERGENT if divergences else Status.CONVERGED if mixed else Status.UNMIXED
        return cls._of(status, values.shape[0] * values.shape[1], r_hat, ess, divergences, np.nan)

    @classmethod
    def of_weights(cls, weights: np.ndarray, steps: int) -> "Diagnostics":
        ess, k = weights.sum() ** 2 / (weights @ weights), np.nan
        tail = np.sort(weights)[-int(3 * len(weights) ** 0.5) - 1 :]
        if tail[-1] > tail[0]:
            with np.errstate(all="ignore"):
                k = stats.genpareto.fit((tail[1:] - tail[0]) / (tail[-1] - tail[0]), floc=0)[0]
        # Among nearly equal weights, the tail's shape is that of a trifle.
        sound = ess >= SMALLEST_ESS and (k < LARGEST_PARETO_K or ess > 0.9 * len(weights))
        return cls._of(Status.CONVERGED if sound else Status.POOR_GUIDE, steps, np.nan, ess, 0, k)

    @classmethod
    def _of(cls, status: Status, steps: int, *figures: Scalar) -> "Diagnostics":
        converged = np.bool_(status == Status.CONVERGED)
        return cls(converged, np.float64(np.nan), steps, np.int64(status), *figures)

    def __str__(self) -> str:
        figures = f"R-hat {self.r_hat:.3f}, {self.divergences:,} divergences"
        if np.isnan(self.r_hat) and self.status != Status.UNMIXED:
            figures = f"Pareto k {self.pareto_k:.2f}"
        return f"{self.message} ({self.ess:,.0f} effective draws, {figures})"


def _normal_scores(values: np.ndarray) -> np.ndarray:
    ranks = stats.rankdata(values.reshape(-1, values.shape[-1]), axis=0)
    return special.ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(values.shape)
