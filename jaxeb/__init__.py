"""Empirical Bayes in JAX: better estimates from many noisy ones."""

from jaxeb import datasets
from jaxeb.core.checks import JaxebWarning
from jaxeb.data.base import Data
from jaxeb.data.binomial import BinomialData
from jaxeb.data.normal import NormalData
from jaxeb.data.poisson import PoissonData
from jaxeb.distributions.discrete import Discrete
from jaxeb.distributions.posterior import Posterior
from jaxeb.estimators.mixture import solve_mixture
from jaxeb.estimators.npmle import npmle
from jaxeb.results.fit import Fit, MixtureFit
from jaxeb.solvers.convergence import Convergence, Status

__version__ = "0.1.0"

__all__ = [
    "BinomialData",
    "Convergence",
    "Data",
    "Discrete",
    "Fit",
    "JaxebWarning",
    "MixtureFit",
    "NormalData",
    "PoissonData",
    "Posterior",
    "Status",
    "datasets",
    "npmle",
    "solve_mixture",
]
