"""How often the 95% intervals for a panel's coefficients cover the truth."""

import argparse

import numpy as np
from designs import PANEL_COEF, print_header, print_row, simulate_panel

import jaxeb as eb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--priors", nargs="+", default=["independent", "joint"])
    parser.add_argument("--truths", nargs="+", default=["toy", "smooth"])
    parser.add_argument("--runs", type=int, default=200)
    options = parser.parse_args()
    print_header("prior", "truth", "converged", "mean estimate", "± 1.96 se", "likelihood ratio")
    for prior in options.priors:
        for truth in options.truths:
            rng, runs = np.random.default_rng(31), []
            for _ in range(options.runs):
                fit = eb.panel_npmle(eb.PanelData(*simulate_panel(rng, truth, 200)[:3]), prior)
                lower, upper = fit.coef_interval()
                wald = abs(fit.coef - PANEL_COEF) < 1.96 * fit.coef_se
                ratio = (lower < PANEL_COEF) & (upper > PANEL_COEF)
                runs.append([np.full(3, fit.convergence.converged), fit.coef, wald, ratio])
            converged, *means = np.mean(runs, axis=0)
            cells = (", ".join(f"{value:.3f}" for value in row) for row in means)
            print_row(prior, truth, f"{converged[0]:.0%}", *cells)


if __name__ == "__main__":
    main()
