"""Full Bayes in NumPyro, with the units' effects summed out, to set beside the empirical fits."""

import jaxeb.core.bars  # noqa: F401
from jaxeb.bayes.diagnostics import Diagnostics
from jaxeb.bayes.dirichlet_prior import dirichlet
from jaxeb.bayes.fits import BayesFit, BayesNormalFit, BayesPanelFit
from jaxeb.bayes.models import dirichlet_model, normal_hyperpriors, normal_model, panel_model
from jaxeb.bayes.normal_prior import normal
from jaxeb.bayes.panel_prior import panel

__all__ = [
    "BayesFit",
    "BayesNormalFit",
    "BayesPanelFit",
    "Diagnostics",
    "dirichlet",
    "dirichlet_model",
    "normal",
    "normal_hyperpriors",
    "normal_model",
    "panel",
    "panel_model",
]
