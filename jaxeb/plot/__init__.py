"""Plots in matplotlib. Each takes a fit, or a list or dict of them, and draws on `ax`."""

from jaxeb.plot.objectives import certificate, convergence, mgs
from jaxeb.plot.panels import bayes_rule, joint_prior, profile
from jaxeb.plot.predictive import marginal
from jaxeb.plot.priors import prior
from jaxeb.plot.standard import summary
from jaxeb.plot.units import funnel, intervals, shrinkage

__all__ = [
    "bayes_rule",
    "certificate",
    "convergence",
    "funnel",
    "intervals",
    "joint_prior",
    "marginal",
    "mgs",
    "prior",
    "profile",
    "shrinkage",
    "summary",
]
