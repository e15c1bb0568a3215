"""SURE, marginal likelihood, moments and the oracle: one model, and four objectives."""

import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import runner
from jaxeb.core.arrays import Array
from jaxeb.core.checks import as_number, is_weighted
from jaxeb.core.covariates import column_label
from jaxeb.core.findings import warn
from jaxeb.core.frames import Names, column_names
from jaxeb.core.pytree import Static
from jaxeb.estimators.normal import objectives
from jaxeb.estimators.normal.arguments import as_delta, as_unit_values
from jaxeb.estimators.normal.derivatives import NO_ORACLE, NormalProcedure, rebuild
from jaxeb.estimators.normal.fitting import Model, fit_model
from jaxeb.estimators.review import review_units
from jaxeb.families.base import require_normal
from jaxeb.families.normal import NormalData
from jaxeb.priors.terms import Terms
from jaxeb.results.normal_fit import NormalFit
from jaxeb.solvers.convergence import Convergence, Status
from jaxeb.solvers.variance.profile import Objective


def sure(
    data: NormalData,
    variance_terms: ArrayLike | None = None,
    base_variance: ArrayLike = 1.0,
    mean_terms: ArrayLike | None = None,
    mu: ArrayLike | None = None,
    delta: ArrayLike | None = None,
    loss: str = "weighted",
) -> NormalFit:
    """Fit the normal prior whose posterior means have the least estimated risk.

    A unit's prior has mean `mu + mean_terms @ coef` and variance
    `lam * (base_variance + variance_terms @ delta)`, with lam and delta at least 0.

    Args:
        data: Normal observations.
        variance_terms: A column, or a matrix of units by terms, with no negative value.
        base_variance: One number, or one per unit.
        mean_terms: A column, or a matrix of units by covariates, with no constant column.
        mu: A value fixes it.
        delta: A value fixes it: one number for all terms, or one for each.
        loss: "weighted" weights squared errors by precision, which gives the MGS of Ghoreishi and
            Mostafavinia. "unweighted" gives the SURE of Xie, Kou and Brown.
    """
    terms = (variance_terms, base_variance, mean_terms)
    return _fit("sure", objectives.RiskEstimate, data, terms, mu, delta, loss)


def ebml(
    data: NormalData,
    variance_terms: ArrayLike | None = None,
    base_variance: ArrayLike = 1.0,
    mean_terms: ArrayLike | None = None,
    mu: ArrayLike | None = None,
    delta: ArrayLike | None = None,
    loss: str = "weighted",
    *,
    restricted: bool = False,
) -> NormalFit:
    """Fit `sure`'s model by marginal likelihood or, if `restricted`, by REML.

    `loss` only chooses the risk estimate that `fit.risk` reports.
    """
    kind = objectives.RestrictedLikelihood if restricted else objectives.Likelihood
    return _fit("ebml", kind, data, (variance_terms, base_variance, mean_terms), mu, delta, loss)


def ebmm(
    data: NormalData,
    variance_terms: ArrayLike | None = None,
    base_variance: ArrayLike = 1.0,
    mean_terms: ArrayLike | None = None,
    mu: ArrayLike | None = None,
    delta: ArrayLike | None = None,
    loss: str = "weighted",
) -> NormalFit:
    """Fit `sure`'s model by the method of moments.

    The components are the non-negative regression of (x - mean)² - se² on the terms, and the mean
    is weighted by the inverse of the marginal variances. `loss` is as for `ebml`.
    """
    terms = (variance_terms, base_variance, mean_terms)
    return _fit("ebmm", objectives.Moments, data, terms, mu, delta, loss)


@runner.entry
def oracle(
    data: NormalData,
    truth: ArrayLike,
    variance_terms: ArrayLike | None = None,
    base_variance: ArrayLike = 1.0,
    mean_terms: ArrayLike | None = None,
    mu: ArrayLike | None = None,
    delta: ArrayLike | None = None,
    loss: str = "weighted",
) -> NormalFit:
    """The member of `sure`'s model with the least loss against `truth`, which `fit.risk` holds."""
    require_normal(data, "oracle")
    terms, truth = (variance_terms, base_variance, mean_terms), as_unit_values("truth", truth, data)
    return _fit("oracle", objectives.RealisedLoss, data, terms, mu, delta, loss, truth)


@runner.entry
def _fit(
    name: str,
    kind: type[Objective],
    data: NormalData,
    given: tuple[ArrayLike | None, ArrayLike, ArrayLike | None],
    mu: ArrayLike | None,
    delta: ArrayLike | None,
    loss: str,
    truth: Array | None = None,
) -> NormalFit:
    require_normal(data, name)
    weighted, terms = is_weighted(loss), Terms.checked(data, *given)
    mu = None if mu is None else as_number("mu", mu)
    delta = None if delta is None else as_delta(delta, terms)
    review_units(data, parameters=len(terms.mean) + (len(terms.variance) if delta is None else 0))
    names = {"variance_terms": column_names(given[0]), "mean_terms": column_names(given[2])}
    procedure = NormalProcedure(Static(kind), Model(None, terms, truth, mu, delta, weighted))  # type: ignore[arg-type]

    def solve(data: NormalData, procedure: NormalProcedure) -> NormalFit:
        fit, collinear = fit_model(kind, procedure.model._replace(data=data))
        _explain_failure(fit.convergence, data, collinear, len(terms.mean), names, mu is None)
        return fit

    if truth is None:
        fit = runner.differentiable(solve, (data, procedure), rebuild)
    else:
        fit = solve(*runner.values_of(runner.without_derivatives((data, procedure), NO_ORACLE)))
    base = np.float64(np.nan) if terms.base.ndim else terms.base[()]
    return fit.replace(data=data, procedure=procedure, base_variance=base, _names=names)


@runner.inspects
def _explain_failure(
    convergence: Convergence,
    data: NormalData,
    collinear: Array,
    terms: int,
    names: dict[str, Names],
    free_mu: bool,
) -> None:
    if convergence.converged:
        return

    def label(argument: str, index: int | np.integer) -> str:
        return column_label(argument, names[argument], index)

    units, coefficients = int((~data.missing()).sum()), terms + free_mu
    variance, mean = np.split(np.asarray(collinear), [len(collinear) - terms])
    if max(len(variance), coefficients) > units:
        raise ValueError(
            f"too few units ({units}) for {coefficients} mean and {len(variance)} variance "
            "parameters: the terms are collinear"
        )
    if variance[0]:
        raise ValueError("base_variance is 0 for every unit, so lam would multiply nothing")
    if variance.any():
        raise ValueError(
            f"{label('variance_terms', variance.argmax() - 1)} is collinear with base_variance and "
            "the columns before it, so delta is not identified; drop it, or fix delta"
        )
    if mean.any():
        others = "the intercept mu and " if free_mu else ""
        raise ValueError(
            f"{label('mean_terms', mean.argmax())} is collinear with {others}the columns before "
            "it, so coef is not identified; drop it"
        )
    if convergence.status == Status.BAD_INPUT:
        raise ValueError(f"REML needs more units than mean parameters ({coefficients})")
    warn(f"the fit did not converge: {convergence}")
