"""`fit.sure()` beside the loss, over repeated noise around fixed effects."""

import jax
import numpy as np
from designs import ERRORS, PRIORS, print_header, print_row

import jaxeb as eb

RUNS, UNITS = 2000, 100
FITS = {"npmle": eb.npmle, "ebml": eb.ebml, "sure": eb.sure}


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    print_header("fit", "prior", "loss", "sure - loss", "its se", "with the prior held", "NaN")
    for name, estimator in FITS.items():

        @jax.jit
        @jax.vmap
        def run(x: jax.Array, se: jax.Array, truth: jax.Array) -> tuple[jax.Array, ...]:
            fit = estimator(eb.NormalData(x, se=se))  # noqa: B023
            held = ((fit.estimate - x) ** 2 + 2 * fit.posterior().sd ** 2 - se**2).mean()
            return ((fit.estimate - truth) ** 2).mean(), fit.sure("unweighted"), held

        for prior in "normal", "sparse", "t3":
            rng = np.random.default_rng(3)
            truth, se = PRIORS[prior](rng, UNITS), ERRORS["unequal"](rng, UNITS)
            x = truth + se * rng.normal(size=(RUNS, UNITS))
            loss, sure, held = np.array(run(*np.broadcast_arrays(x, se, truth)))
            errors = sure - loss
            figures = (
                loss.mean(),
                np.nanmean(errors),
                np.nanstd(errors) / RUNS**0.5,
                (held - loss).mean(),
            )
            print_row(name, prior, *(f"{each:.3f}" for each in figures), np.isnan(sure).sum())


if __name__ == "__main__":
    main()
