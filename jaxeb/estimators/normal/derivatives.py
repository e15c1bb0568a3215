"""A normal prior's fit, rebuilt from its variance components as a smooth function."""

from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core import runner
from jaxeb.core.arrays import Array, head
from jaxeb.core.pytree import Static
from jaxeb.estimators.normal.fitting import Model, objective_of, report
from jaxeb.estimators.normal.objectives import Moments
from jaxeb.estimators.normal.standard_form import standardise
from jaxeb.families.normal import NormalData
from jaxeb.results.normal_fit import NormalFit
from jaxeb.results.procedure import WithoutNull
from jaxeb.solvers import implicit
from jaxeb.solvers.variance.conditions import AtMinimum, MomentsMatch, components_of
from jaxeb.solvers.variance.descent import Minimum
from jaxeb.uncertainty.robust import Robust

NO_ORACLE = (
    f"the oracle's optimum can lie at infinity, so it has no derivative; {runner.HOLD_FIXED}"
)
_CONSTANT = ("data", "procedure", "convergence", "on_boundary", "base_variance")


class NormalProcedure(WithoutNull):
    """`kind` is the class of the objective, and `model` is without its data."""

    kind: Static
    model: Model

    def weighs_by_precision(self) -> Array:
        return self.model.weighted

    def calibrate(self, fit: NormalFit) -> Robust:
        return Robust.of(cast(NormalData, fit.data), fit.prior, 1.0)

    def feedback(self, fit: NormalFit) -> Array:
        if self.model.truth is not None:
            raise NotImplementedError("the oracle knows its loss, which is fit.risk")
        data, terms = runner.padded((fit.data, self.model.terms), np.nan)
        padded = self.replace(model=self.model._replace(terms=terms))
        return head(_feedback(data, padded, fit.components), len(fit.data))


def rebuild(inputs: tuple[NormalData, NormalProcedure, None], fit: NormalFit) -> dict[str, Any]:
    return _fields(*inputs[:2], fit.components)


def _model(data: NormalData, procedure: NormalProcedure) -> Model:
    """A missing unit may have NaN terms, which would spread through a gradient."""

    def finite(column: Array) -> Array:
        return jnp.where(jnp.isfinite(column), column, 0.0)

    return procedure.model._replace(data=data, terms=jax.tree.map(finite, procedure.model.terms))


def _fields(data: NormalData, procedure: NormalProcedure, fitted: Array) -> dict[str, Any]:
    model, kind = _model(data, procedure), procedure.kind.value
    form = standardise(data, model.terms, model.mu, model.delta)
    objective = objective_of(kind, form, model)
    found = fitted[: len(form.to_components)] / form.scale**2
    components = components_of((MomentsMatch if kind is Moments else AtMinimum)(objective), found)
    fit = report(
        model, form, objective, Minimum(components, 0.0, 0.0, 0, np.True_, np.False_), np.True_
    )
    return {name: value for name, value in vars(fit).items() if name not in _CONSTANT}


@runner.kernel()
def _feedback(data: NormalData, procedure: NormalProcedure, fitted: Array) -> Array:
    terms = _model(data, procedure).terms

    def parameters(x: Array) -> Array:
        fields = _fields(data.replace(estimate=x), procedure, fitted)
        return jnp.hstack([fields["mu"], fields["coef"], fields["components"]])

    def estimates(parameters: Array) -> Array:
        mu, coef, components = jnp.split(parameters, [1, 1 + len(terms.mean)])
        return terms.prior(mu[0], coef, components).condition(data).mean

    return implicit.own_slopes(parameters, estimates, data.estimate)
