"""The saved format: every kind of object that a file may hold, and the fields that each has there.

The names on the left and the fields are the format, and change only with `VERSION` and a
migration. The classes are free to move, and to gain, lose or rename fields: say here how they map.
A family declares its own entry, in its `interface`.
"""

import functools
from pkgutil import resolve_name
from typing import Any, NamedTuple

from jaxeb.families.base import built_in_families


class Kind(NamedTuple):
    """`place` is the class that is built, and `fields` are the file's, parted by spaces.

    A field is the attribute of its own name, or of the name after `=`. One that is marked `*` holds
    a setting, which the file wraps in a node of the kind "static". An attribute that is not listed
    is not saved, and is loaded with its default.
    """

    place: str
    fields: str

    def layout(self) -> list[tuple[str, str, bool]]:
        """Each field's name in the file, its attribute, and whether it is a setting."""
        names = ((each.rstrip("*").split("="), each.endswith("*")) for each in self.fields.split())
        return [(both[0], both[-1], setting) for both, setting in names]


_FIT = "data estimate prior log_likelihood convergence procedure"
_NORMAL_FIT = f"{_FIT} mu coef components delta covariance risk on_boundary base_variance"
_PANEL_FIT = f"{_FIT} coef coef_covariance profile_covariance centre"
_CONVERGENCE = "converged gap steps status"

KINDS = {
    # Results
    "fit": Kind("results.fit:Fit", _FIT),
    "smooth fit": Kind("results.fit:SmoothFit", f"{_FIT} bandwidth"),
    "normal fit": Kind("results.normal_fit:NormalFit", _NORMAL_FIT),
    "sparse fit": Kind("results.sparse_fit:SparseFit", f"{_FIT} center scale"),
    "conditional fit": Kind(
        "results.conditional_fit:ConditionalFit", f"{_FIT} surface parameters use_se*"
    ),
    "trained fit": Kind("results.trained_fit:TrainedFit", f"{_FIT} params history held_out"),
    "panel fit": Kind("results.panel_fit:PanelFit", _PANEL_FIT),
    "bayes fit": Kind("bayes.fits:BayesFit", f"{_FIT} draws drawn"),
    "bayes normal fit": Kind("bayes.fits:BayesNormalFit", f"{_NORMAL_FIT} draws"),
    "bayes panel fit": Kind("bayes.fits:BayesPanelFit", f"{_PANEL_FIT} draws drawn"),
    "james-stein rule": Kind(
        "estimators.rules.james_stein:JamesStein", "data estimate center factor"
    ),
    "kernel rule": Kind("estimators.rules.kernel:KernelRule", "data estimate se bandwidth"),
    "monotone rule": Kind(
        "estimators.rules.monotone:MonotoneRule",
        "data estimate knots levels se mean log_likelihood convergence",
    ),
    "convergence": Kind("solvers.convergence:Convergence", _CONVERGENCE),
    "diagnostics": Kind(
        "bayes.diagnostics:Diagnostics", f"{_CONVERGENCE} r_hat ess divergences pareto_k"
    ),
    # Priors
    "discrete": Kind("priors.discrete:Discrete", "atoms weights"),
    "normal": Kind("priors.normal:Normal", "mean var"),
    "mixture": Kind("priors.mixture:Mixture", "weights components"),
    "uniform": Kind("priors.slabs:Uniform", "centre scale"),
    "exponential": Kind("priors.slabs:Exponential", "centre scale"),
    "joint": Kind("priors.joint:Joint", "means variances weights"),
    "independent": Kind("priors.joint:Independent", "means variances weights"),
    "grid": Kind("solvers.panel.priors:Grid", "mean variance"),
    "located": Kind("priors.located:Located", "standard location scale blur=location_variance"),
    "surface": Kind("priors.located:Surface", "basis origin unit mean covariance log_variance"),
    "basis": Kind("priors.located:Basis", "knots ranks"),
    "terms": Kind("priors.terms:Terms", "base variance mean"),
    "normal draws": Kind("priors.draws:NormalDraws", "seen* mu coef components terms"),
    "discrete draws": Kind("priors.draws:DiscreteDraws", "seen* atoms weights"),
    "panel draws": Kind("priors.draws:PanelDraws", "seen* grid tables coef centre view*"),
    # The arguments that made a fit
    "npmle procedure": Kind(
        "estimators.nonparametric.derivatives:NpmleProcedure",
        "weights points count* max_atoms* method*",
    ),
    "smooth procedure": Kind("results.procedure:Smoothing", "weights"),
    "conditional procedure": Kind("estimators.conditional.npmle:Standardising", "weights"),
    "trained procedure": Kind("estimators.trained.train:Training", "weights"),
    "panel procedure": Kind("estimators.panel.npmle:PanelProcedure", "offset"),
    "sparse procedure": Kind("estimators.sparse.common:SparseProcedure", "weights center solver*"),
    "normal procedure": Kind("estimators.normal.derivatives:NormalProcedure", "kind* model"),
    "normal model": Kind("estimators.normal.fitting:Model", "data terms truth mu delta weighted"),
    "bayes procedure": Kind("bayes.fits:Averaging", "weights"),
}
SYMBOLS = {
    "point normal": "estimators.sparse.point_mass:NORMAL",
    "point laplace": "estimators.sparse.point_mass:LAPLACE",
    "unimodal normal": "estimators.sparse.unimodal:NORMALS",
    "unimodal uniform": "estimators.sparse.unimodal:UNIFORMS",
    "sure": "estimators.normal.objectives:RiskEstimate",
    "ebml": "estimators.normal.objectives:Likelihood",
    "reml": "estimators.normal.objectives:RestrictedLikelihood",
    "ebmm": "estimators.normal.objectives:Moments",
    "oracle": "estimators.normal.objectives:RealisedLoss",
}


@functools.cache
def kinds() -> dict[str, Kind]:
    return KINDS | {
        interface.saved_as: Kind(_place_of(family), " ".join(interface.saved_fields))
        for family, interface in built_in_families()
    }


def resolved(place: str) -> Any:
    return resolve_name(f"jaxeb.{place}")


def kind_of(value: Any) -> str | None:
    place = _place_of(type(value))
    return next((name for name, kind in kinds().items() if kind.place == place), None)


def symbol_of(thing: Any) -> str | None:
    """The name of an objective or a solver, which is sought only in the module that defines it."""
    module = getattr(getattr(thing, "func", thing), "__module__", "")
    nearby = (name for name, place in SYMBOLS.items() if f"jaxeb.{place}".startswith(f"{module}:"))
    return next((name for name in nearby if resolved(SYMBOLS[name]) is thing), None)


def _place_of(kind: type) -> str:
    """Empty for a class that is not this package's."""
    package, _, module = kind.__module__.partition(".")
    return f"{module}:{kind.__name__}" if package == "jaxeb" else ""
