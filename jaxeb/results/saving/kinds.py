"""Everything that a saved file may name, and where it is defined.

The names, and the fields of each class, are the format. To change one, raise `VERSION` and migrate.
"""

from pkgutil import resolve_name
from typing import Any

_PLACES = {
    "core.pytree": {"static": "Static"},
    "data.normal": {"normal data": "NormalData"},
    "data.student": {"student data": "StudentData"},
    "data.poisson": {"poisson data": "PoissonData"},
    "data.binomial": {"binomial data": "BinomialData"},
    "data.panel": {"panel data": "PanelData"},
    "solvers.convergence": {"convergence": "Convergence"},
    "solvers.panel.priors": {"grid": "Grid"},
    "distributions.discrete": {"discrete": "Discrete"},
    "distributions.normal": {"normal": "Normal"},
    "distributions.mixture": {"mixture": "Mixture"},
    "distributions.slabs": {"uniform": "Uniform", "exponential": "Exponential"},
    "distributions.joint": {"joint": "Joint", "independent": "Independent"},
    "distributions.located": {"located": "Located"},
    "distributions.surface": {"surface": "Surface", "basis": "Basis"},
    "distributions.terms": {"terms": "Terms"},
    "distributions.draws": {
        "normal draws": "NormalDraws",
        "discrete draws": "DiscreteDraws",
        "panel draws": "PanelDraws",
    },
    "results.fit": {"fit": "Fit", "smooth fit": "SmoothFit"},
    "results.normal_fit": {"normal fit": "NormalFit"},
    "results.sparse_fit": {"sparse fit": "SparseFit"},
    "results.conditional_fit": {"conditional fit": "ConditionalFit"},
    "results.trained_fit": {"trained fit": "TrainedFit"},
    "results.panel_fit": {"panel fit": "PanelFit"},
    "estimators.james_stein": {"james-stein rule": "JamesStein"},
    "estimators.kernel_rule": {"kernel rule": "KernelRule"},
    "estimators.monotone_rule": {"monotone rule": "MonotoneRule"},
    "estimators.nonparametric.derivatives": {"npmle procedure": "NpmleProcedure"},
    "estimators.nonparametric.calibration": {"smooth procedure": "Smoothing"},
    "estimators.conditional.npmle": {"conditional procedure": "Standardising"},
    "estimators.trained.calibration": {"trained procedure": "Training"},
    "estimators.panel.calibration": {"panel procedure": "PanelProcedure"},
    "estimators.sparse.common": {"sparse procedure": "SparseProcedure"},
    "estimators.sparse.point_mass": {"point normal": "NORMAL", "point laplace": "LAPLACE"},
    "estimators.sparse.unimodal": {"unimodal normal": "NORMALS", "unimodal uniform": "UNIFORMS"},
    "estimators.normal.derivatives": {"normal procedure": "NormalProcedure"},
    "estimators.normal.fitting": {"normal model": "Model"},
    "estimators.normal.objectives": {
        "sure": "RiskEstimate",
        "ebml": "Likelihood",
        "reml": "RestrictedLikelihood",
        "ebmm": "Moments",
        "oracle": "RealisedLoss",
    },
    "bayes.diagnostics": {"diagnostics": "Diagnostics"},
    "bayes.fits": {
        "bayes fit": "BayesFit",
        "bayes normal fit": "BayesNormalFit",
        "bayes panel fit": "BayesPanelFit",
        "bayes procedure": "Averaging",
    },
}
PATHS = {
    name: f"jaxeb.{module}:{attribute}"
    for module, names in _PLACES.items()
    for name, attribute in names.items()
}


def named(name: str) -> Any:
    return resolve_name(PATHS[name])


def name_of(thing: Any) -> str | None:
    """The name of a class or of a solver, which is sought only in the module that defines it."""
    module = getattr(getattr(thing, "func", thing), "__module__", "")
    nearby = (name for name, path in PATHS.items() if path.startswith(f"{module}:"))
    return next((name for name in nearby if named(name) is thing), None)
