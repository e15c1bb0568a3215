"""A fitted prior together with its data."""

import contextlib
from typing import TYPE_CHECKING, Any

import jax
from numpy.typing import ArrayLike

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, Scalar
from jaxeb.core.checks import as_level, as_number, is_weighted, require_concrete
from jaxeb.core.findings import warn_of
from jaxeb.families.base import Data, is_normal, require_data, require_normal
from jaxeb.priors.posterior import NO_NULL, Posterior
from jaxeb.results.decisions import rank_draws, rank_table, running_rates
from jaxeb.results.dependence import Dependence, dependence_of
from jaxeb.results.procedure import Procedure, stein_risk
from jaxeb.results.table import Result
from jaxeb.solvers.convergence import Convergence
from jaxeb.uncertainty.interpolated import Interpolated
from jaxeb.uncertainty.signs import NullLeaning

if TYPE_CHECKING:
    import pandas as pd

UNEXPLAINED = 4.0  # calibrated standard deviations


class Fit(Result):
    """A prior estimated from `data`. `estimate` holds the posterior means, in the input's order."""

    prior: Any
    log_likelihood: Array
    convergence: Convergence
    procedure: Procedure

    def posterior(self, new_data: Data | None = None) -> Posterior:
        """The exact posterior under the fitted prior, for the fitted units or for new ones."""
        if new_data is not None and type(new_data) is not type(self.data):
            raise TypeError(
                f"new_data must be {type(self.data).__name__}, as the fitted data are; "
                f"got {type(new_data).__name__}"
            )
        return Posterior.unchecked(
            prior=self.prior, data=self.data if new_data is None else new_data
        )

    @runner.host_entry
    def sure(self, loss: str | None = None) -> Array:
        """Stein's estimate of the mean squared error of `estimate`, the prior's fitting included.

        `loss` is "weighted", by precision, or "unweighted". The default is the fit's own, if it has
        one, and else "weighted".
        """
        require_normal(self.data, "Stein's risk estimate")
        own = self.procedure.weighs_by_precision()
        return stein_risk(self, own if loss is None else is_weighted(loss))

    @runner.entry
    def calibrated(self, new_data: Data | None = None, **terms: Any) -> Posterior:
        """Each unit's uncertainty, allowing for the prior's being estimated and perhaps wrong.

        It takes the arguments of `posterior`, and answers the same questions.
        """
        posterior = self.posterior(new_data, **terms)
        prior = self._calibrated_prior(posterior, new_data is None, terms)
        return Interpolated.unchecked(prior=prior, data=posterior.data)

    @runner.entry
    def interval(
        self, level: float = 0.95, new_data: Data | None = None, **terms: Any
    ) -> tuple[Array, Array]:
        """Lower and upper ends that hold the effects of a share `level` of the units, on average.

        They are quantiles of `calibrated`, stretched if need be to hold the posterior mean.
        """
        return self._interval(level, self._means(new_data, terms)[0], new_data, terms)

    @runner.host_entry
    def lfsr(self, new_data: Data | None = None, **terms: Any) -> Array:
        """The local false sign rate: that of `calibrated`, or more if some effects may be 0."""
        effects = self._effects(self.calibrated(new_data, **terms))
        leaning = runner.once(self, "signs", self._null_leaning)
        if leaning is None:
            return effects.lfsr()
        return leaning.lfsr(effects.data, effects.lfsr(), self._own_marginals(new_data, terms))

    @runner.host_entry
    def svalue(self) -> Array:
        """The expected share of wrong signs among the units whose sign is at least as sure."""
        return self._running(self.lfsr())

    def lfdr(self) -> Array:
        raise TypeError(NO_NULL)

    @runner.host_entry
    def qvalue(self) -> Array:
        """The expected share of nulls among the units that are at least as surely not null."""
        return self._running(self.lfdr())

    @runner.host_entry
    def ranks(
        self,
        level: float = 0.95,
        top: int | None = None,
        key: int | Array = 0,
        draws: int | None = None,
    ) -> "pd.DataFrame":
        """Each unit's expected rank and its interval, and the chance that it is among the `top`.

        Rank 1 is the largest effect. The figures come from `draws` of `calibrated`.
        """
        require_concrete("ranks", self)
        return rank_table(
            rank_draws(self._effects(self.calibrated()), key, draws), level, top, self.data.labels
        )

    @runner.host_entry
    def select(
        self,
        fdr: Scalar = 0.1,
        *,
        above: ArrayLike | None = None,
        below: ArrayLike | None = None,
        top: int | None = None,
    ) -> Array:
        """A mask of the most units that can be claimed, with a share `fdr` of false claims.

        The claim is that an effect is `above` a value, `below` one, or among the `top` largest.
        By default it is that the effect is not null or, if the prior has none, has its called sign.
        """
        fdr, effects = as_level(fdr, "fdr"), self._effects(self.calibrated())
        if sum(claim is not None for claim in (above, below, top)) > 1:
            raise ValueError("give at most one of above, below and top")
        if above is not None:
            above = as_number("above", above)
            errors = self._at_least_lfsr(effects.cdf(above), above >= 0)
        elif below is not None:
            below = as_number("below", below)
            errors = 1 - effects.cdf(below - (xp.abs(below) * 3e-16 + 1e-300))
            errors = self._at_least_lfsr(errors, below <= 0)
        elif top is not None:
            errors = 1 - self.ranks(top=top)["top_probability"].to_numpy()
        else:
            errors = self._error_rates()
        return (self._running(errors) <= fdr) & ~self.data.missing()

    @runner.host_entry
    def dependence(self) -> Dependence:
        """A test of whether the effects, about their priors, are related to precision."""
        require_concrete("dependence", self)
        return dependence_of(self.data, self.prior, self.procedure.frequencies())

    @runner.host_entry
    def summaries(
        self, new_data: Data | None = None, level: float = 0.95, **terms: Any
    ) -> dict[str, Array]:
        (means, unexplained), lfsr = self._means(new_data, terms), self.lfsr(new_data, **terms)
        warn_of(
            unexplained, "the prior cannot explain some new units, which get their calibrated means"
        )
        lower, upper = self._interval(level, means, new_data, terms)
        return {
            "posterior_mean": means,
            "posterior_sd": self._effects(self.calibrated(new_data, **terms)).sd,
            "posterior_lower": lower,
            "posterior_upper": upper,
            "lfsr": lfsr,
            "svalue": self._running(lfsr, new_data),
        }

    @runner.entry
    def calibration(self) -> Any:
        """What stands in for the prior in `calibrated`."""
        require_data(self.data)
        return runner.once(self, "calibration", lambda: self.procedure.calibrate(self))

    def _null_leaning(self) -> NullLeaning | None:
        data = self._effects(self.calibrated()).data
        return self.procedure.null_leaning(self, data, self._own_marginals(None, {}))

    def _own_marginals(self, new_data: Data | None, terms: dict[str, Any]) -> Array | None:
        """None unless each fitted unit has a prior of its own."""
        if not jax.tree.leaves(self._effects(self.posterior()).prior.split()[1]):
            return None
        return self._effects(self.posterior(new_data, **terms)).log_marginal()

    def _calibrated_prior(self, posterior: Posterior, seen: bool, terms: dict[str, Any]) -> Any:
        return self.calibration() if seen else self.calibration().of_new_units(posterior.data)

    def _at_least_lfsr(self, errors: Array, claims_a_sign: Scalar) -> Array:
        """A claim that implies a sign is no surer than that sign."""
        return xp.maximum(errors, self.lfsr() * claims_a_sign)

    def _means(self, new_data: Data | None, terms: dict[str, Any]) -> tuple[Array, Array | bool]:
        """The means, and the new units for which the exact one is absurd: the prior has no weight
        where they lie."""
        if new_data is None:
            return self.estimate, False
        exact = self._effects(self.posterior(new_data, **terms)).mean
        calibrated = self._effects(self.calibrated(new_data, **terms))
        cautious = calibrated.mean
        unexplained = xp.abs(exact - cautious) > UNEXPLAINED * calibrated.sd
        return xp.where(unexplained, cautious, exact), unexplained

    def _interval(
        self, level: float, means: Array, new_data: Data | None, terms: dict[str, Any]
    ) -> tuple[Array, Array]:
        tail = (1 - as_level(level)) / 2
        ends = self._effects(self.calibrated(new_data, **terms)).quantile([tail, 1 - tail])
        return xp.minimum(ends[0], means), xp.maximum(ends[1], means)

    def _running(self, local: Array, new_data: Data | None = None) -> Array:
        return running_rates(local, self._units(new_data).missing())

    def _effects(self, posterior: Any) -> Posterior:
        return posterior

    def _error_rates(self) -> Array:
        return self.lfsr()

    def _remedy(self) -> str:
        if is_normal(self.data):
            return "use eb.conditional_npmle"
        return "use eb.conditional_npmle on estimates and standard errors"

    def _lines(self) -> dict[str, str]:
        lines = {
            "prior": repr(self.prior),
            "log-likelihood": f"{float(self.log_likelihood):,.4f}",
            "solver": str(self.convergence),
        }
        with contextlib.suppress(runner.SeveralProcessesError):
            lines["dependence"] = self.dependence().describe(self._remedy())
        return lines


class SmoothFit(Fit):
    """`bandwidth` is the sd of the prior's normal components."""

    bandwidth: Array

    def _lines(self) -> dict[str, str]:
        return {"bandwidth": f"{float(self.bandwidth):.4g}"} | super()._lines()
