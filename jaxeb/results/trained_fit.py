"""A prior whose parameters were trained by gradient steps."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import runner
from jaxeb.core.arrays import Array, head
from jaxeb.core.covariates import as_features, require_same_columns
from jaxeb.core.frames import column_names
from jaxeb.families.base import Data
from jaxeb.priors.base import Distribution, joined
from jaxeb.priors.posterior import Posterior
from jaxeb.results.fit import Fit
from jaxeb.uncertainty.robust import Robust


class TrainedFit(Fit):
    """`prior` is the model at `params`. `history` has the "step", the "loss" and the
    "held_out_loss" after each round, and `held_out` marks the units that were kept back."""

    params: Any
    history: dict[str, Array]
    held_out: Array

    @runner.host_entry
    def posterior(
        self, new_data: Data | None = None, covariates: ArrayLike | None = None
    ) -> Posterior:
        """The exact posterior under the trained prior. New units need their covariates."""
        if new_data is None and covariates is not None:
            raise ValueError("covariates describe new units, so they need new_data")
        posterior = super().posterior(new_data)
        if covariates is not None:
            if vars(self).get("_model") is None:
                raise ValueError(
                    "a saved fit holds no code: pass its model, eb.load(path, model=...)"
                )
            require_same_columns("covariates", vars(self).get("_names"), column_names(covariates))
            features = as_features(covariates, posterior.data.missing(), posterior.data.labels)
            prior = prior_of(vars(self)["_model"], self.params, features)
            return Posterior(prior, posterior.data)
        if new_data is not None and self.prior.split()[1] is not None:
            raise ValueError(
                "each fitted unit has its own prior, so new units need theirs: train with "
                "covariates=, and pass the new units' covariates here"
            )
        return posterior

    def _calibrated_prior(self, posterior: Posterior, seen: bool, terms: dict[str, Any]) -> Any:
        calibration = super()._calibrated_prior(posterior, seen, terms)
        return calibration.replace(
            **{"prior" if isinstance(calibration, Robust) else "first": posterior.prior}
        )

    def _lines(self) -> dict[str, str]:
        held_out = np.count_nonzero(self.held_out)
        return super()._lines() | ({"held out": f"{held_out:,} units"} if held_out else {})


def prior_of(
    model: Callable[..., Distribution], params: Any, features: Array | None
) -> Distribution:
    # The model's own operations compile for each shape, so it sees a class of sizes.
    prior = runner.read(
        model(params) if features is None else model(params, runner.padded(features))
    )
    if not isinstance(prior, Distribution):
        raise TypeError(
            "model must return a prior: eb.Normal, eb.Discrete or eb.Mixture; "
            f"got {type(prior).__name__}"
        )
    shared, own = prior.split()
    if features is None or own is None:
        return prior
    return joined(shared, head(own, len(features))) if shared else head(prior, len(features))
