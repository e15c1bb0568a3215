"""Empirical Bayes in JAX: better estimates from many noisy ones."""

import importlib
from types import ModuleType

from jaxeb import datasets
from jaxeb.core.checks import JaxebWarning
from jaxeb.data.arcsine import arcsine, inverse_arcsine
from jaxeb.data.base import Data
from jaxeb.data.binomial import BinomialData
from jaxeb.data.normal import NormalData
from jaxeb.data.panel import PanelData
from jaxeb.data.poisson import PoissonData
from jaxeb.data.student import StudentData
from jaxeb.distributions.discrete import Discrete
from jaxeb.distributions.mixture import Mixture
from jaxeb.distributions.normal import Normal
from jaxeb.distributions.posterior import Posterior
from jaxeb.estimators.compare import compare
from jaxeb.estimators.conditional.npmle import conditional_npmle
from jaxeb.estimators.james_stein import james_stein
from jaxeb.estimators.kernel_rule import kernel_rule
from jaxeb.estimators.monotone_rule import monotone_rule
from jaxeb.estimators.nonparametric.matrix import solve_mixture
from jaxeb.estimators.nonparametric.npmle import npmle
from jaxeb.estimators.nonparametric.smooth_npmle import smooth_npmle
from jaxeb.estimators.normal.criteria import (
    marginal_log_likelihood,
    mgs,
    realised_loss,
    true_risk,
    wpe,
)
from jaxeb.estimators.normal.estimators import ebml, ebmm, oracle, sure
from jaxeb.estimators.normal.robust_interval import robust_interval
from jaxeb.estimators.panel.npmle import panel_npmle
from jaxeb.estimators.sparse.point_mass import point_laplace, point_normal
from jaxeb.estimators.sparse.unimodal import unimodal
from jaxeb.estimators.trained.log_spline import log_spline
from jaxeb.estimators.trained.train import train
from jaxeb.results.conditional_fit import ConditionalFit
from jaxeb.results.fit import Fit, MixtureFit, SmoothFit
from jaxeb.results.normal_fit import NormalFit
from jaxeb.results.panel_fit import PanelFit
from jaxeb.results.rule import Rule
from jaxeb.results.saving import load
from jaxeb.results.sparse_fit import SparseFit
from jaxeb.results.trained_fit import TrainedFit
from jaxeb.solvers.convergence import Convergence, Status

__version__ = "0.1.0"

__all__ = [
    "BinomialData",
    "ConditionalFit",
    "Convergence",
    "Data",
    "Discrete",
    "Fit",
    "JaxebWarning",
    "Mixture",
    "MixtureFit",
    "Normal",
    "NormalData",
    "NormalFit",
    "PanelData",
    "PanelFit",
    "PoissonData",
    "Posterior",
    "Rule",
    "SmoothFit",
    "SparseFit",
    "Status",
    "StudentData",
    "TrainedFit",
    "arcsine",
    "compare",
    "conditional_npmle",
    "datasets",
    "ebml",
    "ebmm",
    "inverse_arcsine",
    "james_stein",
    "kernel_rule",
    "load",
    "log_spline",
    "marginal_log_likelihood",
    "mgs",
    "monotone_rule",
    "npmle",
    "oracle",
    "panel_npmle",
    "point_laplace",
    "point_normal",
    "realised_loss",
    "robust_interval",
    "smooth_npmle",
    "solve_mixture",
    "sure",
    "train",
    "true_risk",
    "unimodal",
    "wpe",
]


def __getattr__(name: str) -> ModuleType:
    """These are loaded on first use, because NumPyro and matplotlib are slow to import."""
    if name in ("bayes", "plot"):
        return importlib.import_module(f"jaxeb.{name}")
    raise AttributeError(f"module 'jaxeb' has no attribute {name!r}")
