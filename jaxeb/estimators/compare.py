"""Choosing among estimators by the likelihood of units that they have not seen."""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxeb.core import runner
from jaxeb.core.arrays import Array, take
from jaxeb.core.checks import as_count, require_concrete, row_labels, shared_labels
from jaxeb.core.findings import JaxebWarning, warn
from jaxeb.estimators.review import review_missing
from jaxeb.families.base import Data, require_data
from jaxeb.priors.base import numpy_generator
from jaxeb.results.fit import Fit

if TYPE_CHECKING:
    import pandas as pd

PER_UNIT = ("mean_terms", "variance_terms", "base_variance", "covariates")


@runner.host_entry
def compare(
    data: Data, estimators: Mapping[str, Callable[..., Fit]], folds: int = 10, key: int | Array = 0
) -> "pd.DataFrame":
    """One table of cross-validated log-likelihood, best first.

    Args:
        data: The observations.
        estimators: Functions of the data alone, by name. Give terms or covariates through
            `functools.partial`, and they are split with the units.
        folds: How many parts the units are split into. Each is scored by a fit to the rest.
        key: A JAX random key or an integer seed.

    Returns:
        Each `log_likelihood` and its `se`, and its `difference` from the best and that
        difference's own `difference_se`, by which to judge it.
    """
    import pandas as pd

    require_data(data)
    require_concrete("compare", data)
    if not isinstance(estimators, Mapping) or not estimators:
        raise TypeError('estimators must be a dict, such as {"NPMLE": eb.npmle, "EBML": eb.ebml}')
    used = np.flatnonzero(~data.missing())
    if len(used) < 2:
        raise ValueError(f"cross-validation needs at least 2 units; got {len(used)}")
    review_missing(data, "no score")
    parts = np.array_split(
        numpy_generator(key).permutation(used), min(as_count("folds", folds, 2), len(used))
    )
    scores = np.array([_scores(name, each, data, used, parts) for name, each in estimators.items()])
    totals = scores.sum(axis=1)
    with np.errstate(invalid="ignore"):
        differences = scores - scores[np.nan_to_num(totals, nan=-np.inf).argmax()]
        errors = (np.sqrt(len(used)) * each.std(axis=1, ddof=1) for each in (scores, differences))
        columns = totals, next(errors), differences.sum(axis=1), next(errors)
    names = "log_likelihood", "se", "difference", "difference_se"
    table = pd.DataFrame(dict(zip(names, columns, strict=True)), index=list(estimators))
    return table.sort_values("log_likelihood", ascending=False, kind="stable")


def _scores(
    name: str, estimator: Callable[..., Fit], data: Data, used: Array, parts: Sequence[Array]
) -> Array:
    given = estimator.keywords if isinstance(estimator, functools.partial) else {}
    if given.get("weights") is not None:
        raise ValueError(f"{name!r} has weights, but a row cannot be split among folds: repeat it")
    per_unit = {k: v for k, v in given.items() if k in PER_UNIT and v is not None}
    shared_labels({"the data": data.labels} | {k: row_labels(v) for k, v in per_unit.items()})
    for argument, values in per_unit.items():
        if np.ndim(values) and len(values) != len(data):
            raise ValueError(
                f"{argument} of {name!r} has {len(values):,} rows for {len(data):,} units"
            )

    def terms(rows: Array) -> dict[str, Any]:
        return {k: np.asarray(v)[rows] if np.ndim(v) else v for k, v in per_unit.items()}

    scores: list[Array] = []
    messages: list[str] = []
    for part in parts:
        rest = used[~np.isin(used, part, kind="table")]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", JaxebWarning)
            fit = estimator(take(data, rest), **terms(rest))
        messages += [str(each.message) for each in caught]
        if not isinstance(fit, Fit):
            raise TypeError(f"{name!r} gave a {type(fit).__name__}, which has no prior to score")
        posterior = fit.posterior(take(data, part), **terms(part))
        posterior = posterior["mean"] if isinstance(posterior, dict) else posterior
        scores.append(np.asarray(posterior.log_marginal()))
    if not np.isfinite(np.concatenate(scores)).all():
        messages.append("a unit was impossible under the prior of the others")
    if messages:
        warn(f"{name!r}, in some fold: {messages[0]}")
    return np.concatenate(scores)
