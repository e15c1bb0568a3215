"""Repeated observations of each unit, reduced to their sufficient statistics."""

import functools
import math
import operator
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, Scalar, nan_unless
from jaxeb.core.checks import as_columns, as_floats, row_labels, shared_labels
from jaxeb.core.covariates import as_covariates
from jaxeb.core.findings import enforce
from jaxeb.core.frames import Names, column_names
from jaxeb.families.base import Data, Interface
from jaxeb.families.panel_rows import factorize, summarise


class PanelData(Data):
    """Rows y ~ N(unit's mean + covariates @ coef, unit's variance / precision), in any order.

    `unit` gives each row's label, and units are kept in the order in which they first appear.

    The fields hold one entry per unit: its `count` of rows, their total `precision` and total
    `log_precision`, and the weighted `mean` of y. `squares` and `cross` are weighted products
    about the unit's means, of y - covariates @ `pilot`; taking that fit off keeps their digits.
    """

    count: Array
    precision: Array
    log_precision: Array
    mean: Array
    squares: Array
    covariate_mean: Array
    covariate_squares: Array
    cross: Array
    pilot: Array

    theta_shape: ClassVar[dict[str, tuple[int, ...]]] = {"mean": (), "variance": ()}
    interface = Interface(
        saved_as="panel data",
        saved_fields=(
            "count", "precision", "log_precision", "mean", "squares", "covariate_mean",
            "covariate_squares", "cross", "pilot",
        ),
        options=({"estimate", "unit"},),
        more_options=frozenset({"precision", "covariates"}),
    )  # fmt: skip

    @runner.constructor
    def __init__(
        self, y: ArrayLike, unit: Any, covariates: Any = None, precision: ArrayLike | None = None
    ) -> None:
        given = {"y": y, "unit": unit, "covariates": covariates, "precision": precision}
        shared_labels({name: row_labels(values) for name, values in given.items()})
        if (y := as_floats("y", y, copy=False)).ndim != 1:
            raise ValueError(f"y must be one column, in long format, but has shape {y.shape}")
        codes, labels = factorize(unit)
        columns = {"y": y, "unit": codes, "precision": 1.0 if precision is None else precision}
        y, _, precision = runner.read(list(as_columns(columns).values()))
        x = runner.read(as_covariates("covariates", covariates, len(y)))
        table = xp.stack([y, *x])

        dropped = xp.isnan(table).any(axis=0) | xp.isnan(precision) | (precision == 0)
        rules = {
            "y must be finite": xp.abs(y) < np.inf,
            "covariates must be finite": (abs(table[1:]) < np.inf).all(axis=0),
            "precision must be finite and not negative": (precision > 0) & (precision < np.inf),
            "unit must not be missing": codes >= 0,
        }
        enforce(rules, unless=lambda: dropped)
        unless_invalid = nan_unless(functools.reduce(operator.and_, rules.values()) | dropped)
        table, precision = (xp.where(dropped, 0.0, a * unless_invalid) for a in (table, precision))
        vars(self).update(
            summarise(table, precision, np.maximum(codes, 0), len(labels)),
            _labels=labels,
            _names=column_names(covariates),
            _rows=(len(y), _positions(dropped)),
        )

    @classmethod
    def of_samples(
        cls, count: Array, precision: Array, mean: Array, squares: Array, covariates: int
    ) -> Self:
        """Units whose covariates are 0, from their statistics. Their constants are left out."""
        none = np.zeros((len(count), covariates))
        return cls.unchecked(
            count=count, precision=precision, log_precision=0 * count, mean=mean, squares=squares,
            covariate_mean=none, covariate_squares=none[..., None] * none[:, None], cross=none,
            pilot=none,
        )  # fmt: skip

    @property
    def covariate_names(self) -> Names:
        return vars(self).get("_names")

    @property
    def rows(self) -> tuple[int, Array]:
        """The number of rows given, and the positions of those without information."""
        given, dropped = vars(self).get("_rows", (0, None))
        return given, np.zeros(0, int) if dropped is None else dropped

    def adjusted(self, coef: Array, centre: Scalar = 0.0) -> Self:
        """The statistics of y - (covariates - centre) @ coef."""
        change = coef - self.pilot
        pull = (self.covariate_squares * change[..., None, :]).sum(axis=-1)
        squares = self.squares + (change * (pull - 2 * self.cross)).sum(axis=-1)
        return self.replace(
            mean=self.mean - ((self.covariate_mean - centre) * coef).sum(axis=-1),
            squares=xp.where(squares < 0, 0.0, squares),
            cross=self.cross - pull,
            pilot=xp.zeros_like(change),
        )

    def covariate_centre(self) -> Array:
        return self.precision @ self.covariate_mean / self.precision.sum()

    def constant(self) -> Array:
        """The units with several rows, in all of which y is the same."""
        raw = self.adjusted(0 * self.pilot).squares
        return (self.count > 1) & (raw <= 1e-12 * self.squares)

    def varies(self) -> Array:
        """The units whose y varies beyond rounding and beyond what the pilot explains."""
        rounding = 1e-24 * self.adjusted(0 * self.pilot).squares
        rounding += self.precision * (3e-15 * self.mean) ** 2
        return (self.count > 1) & (self.squares > rounding) & ~self.constant()

    def missing(self) -> Array:
        return self.count == 0

    def rules(self) -> dict[str, Array]:
        return {"the rows must be valid": xp.abs(self.mean + self.squares) < np.inf}

    def raw(self) -> Array:
        return self.mean

    def log_prob(self, theta: dict[str, Array]) -> Array:
        """The density of the rows. With covariates, call it on the `adjusted` panel."""
        return self.log_kernel(theta) + self.log_constant()

    def log_kernel(self, theta: dict[str, Array]) -> Array:
        squares = self.squares + self.precision * (self.mean - theta["mean"]) ** 2
        return squares * (-0.5 / theta["variance"]) - 0.5 * self.count * jnp.log(theta["variance"])

    def log_constant(self) -> Array:
        return 0.5 * (self.log_precision - self.count * math.log(2 * math.pi))

    def columns(self) -> dict[str, Array]:
        """Means and variances are those of y, or of y less the covariates' effects if adjusted."""
        count, mean, squares = runner.read((self.count, self.mean, self.squares))
        return {
            "count": count.astype(int),
            "sample_mean": np.where(count > 0, mean, np.nan),
            "sample_variance": squares / np.where(count > 1, count - 1, np.nan),
        }

    def __repr__(self) -> str:
        units = " x ".join(f"{size:,}" for size in np.shape(self.count)) or "1"
        return f"PanelData(n={units} units, {np.shape(self.pilot)[-1]} covariate(s))"


_positions = runner.inspects(np.flatnonzero)
