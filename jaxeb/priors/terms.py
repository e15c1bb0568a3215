"""The covariates on which a normal prior's mean and variance depend."""

import functools
import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import xp
from jaxeb.core.arrays import Array, nan_unless
from jaxeb.core.checks import as_floats, row_labels, shared_labels
from jaxeb.core.covariates import as_covariates, column_label
from jaxeb.core.findings import enforce
from jaxeb.core.frames import Names, column_names
from jaxeb.core.pytree import Pytree
from jaxeb.core.sums import weighted_sum
from jaxeb.families.base import Data
from jaxeb.priors.normal import Normal


class Terms(Pytree):
    """One array of units for each term. `base` is one number if the units share it."""

    base: Array
    variance: tuple[Array, ...]
    mean: tuple[Array, ...]

    @classmethod
    def checked(
        cls, data: Data, variance_terms: Any, base_variance: ArrayLike, mean_terms: Any
    ) -> "Terms":
        given = {
            "variance_terms": variance_terms,
            "base_variance": base_variance,
            "mean_terms": mean_terms,
        }
        shared_labels({"the data": data.labels} | {k: row_labels(v) for k, v in given.items()})
        base = as_floats("base_variance", base_variance, copy=False)
        if base.shape not in ((), (len(data),)):
            raise ValueError(
                f"base_variance must be one number or one for each of the {len(data):,} units, "
                f"but has shape {base.shape}"
            )
        variance, mean = (
            as_covariates(name, given[name], len(data)) for name in ("variance_terms", "mean_terms")
        )
        terms = cls(base, variance, mean)
        enforce(terms.rules(*map(column_names, (variance_terms, mean_terms))), unless=data.missing)
        return terms

    def rules(self, of_variance: Names = None, of_mean: Names = None) -> dict[str, Array]:
        def is_variance(values: Array) -> Array:
            return (values >= 0) & (values < np.inf)

        def label(name: str, columns: tuple[Array, ...], names: Names, index: int) -> str:
            return name if len(columns) == 1 and not names else column_label(name, names, index)

        rules = {"base_variance must be finite and not negative": is_variance(self.base)}
        for index, column in enumerate(self.variance):
            name = label("variance_terms", self.variance, of_variance, index)
            rules[f"{name} must be finite and not negative"] = is_variance(column)
        for index, column in enumerate(self.mean):
            name = label("mean_terms", self.mean, of_mean, index)
            rules[f"{name} must be finite"] = xp.abs(column) < np.inf
        return rules

    def valid(self) -> Array:
        return functools.reduce(operator.and_, self.rules().values())

    def prior(self, mu: Array, coef: Array, components: Array) -> Normal:
        """Each unit's prior, which is NaN where its terms are not valid."""
        in_mean = self.replace(base=1.0, variance=()).valid()
        in_variance = self.replace(mean=()).valid()
        return Normal.unchecked(
            mean=nan_unless(in_mean) * (mu + weighted_sum(coef, self.mean)),
            var=nan_unless(in_variance) * (weighted_sum(components, (self.base, *self.variance))),
        )
