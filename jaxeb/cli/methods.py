"""The estimators that the command offers, and which options each takes."""

import functools
import inspect
import operator
import re
from collections.abc import Callable, Collection
from typing import Any

import jaxeb as eb
from jaxeb.families.base import Data


def _scalar(family: type[Data]) -> bool:
    return family.theta_shape == ()


def _panel(family: type[Data]) -> bool:
    return not _scalar(family)


def _estimates(family: type[Data]) -> bool:
    return family.normal_nodes > 0


def _normal(family: type[Data]) -> bool:
    return family.normal_nodes == 1


# Each method, and whether it takes a family.
METHODS: dict[str, Callable[[type[Data]], bool]] = {
    **dict.fromkeys(["npmle", "smooth_npmle", "log_spline"], _scalar),
    **dict.fromkeys(["conditional_npmle", "sure", "ebml", "reml", "ebmm", "oracle"], _normal),
    **dict.fromkeys(["point_normal", "point_laplace", "unimodal"], _estimates),
    **dict.fromkeys(["james_stein", "kernel_rule", "monotone_rule"], _normal),
    "panel_npmle": _panel,
    "bayes_normal": _normal,
    "bayes_dirichlet": _scalar,
    "bayes_panel": _panel,
}
_FLAGS = {"use_se": "--ignore-se", "key": "--seed"}


def estimator(method: str, family: type) -> Callable[..., Any]:
    if not METHODS[method](family):
        others = ", ".join(name for name, takes in METHODS.items() if takes(family))
        raise ValueError(f"--method {method} does not take these columns; use one of {others}")
    if method == "reml":
        return functools.partial(eb.ebml, restricted=True)
    return operator.attrgetter(method.replace("bayes_", "bayes."))(eb)


def parameters(function: Callable[..., Any], given: Collection[str], user: str) -> dict[str, str]:
    """The parameter of `function` that each given option sets."""
    known = inspect.signature(function).parameters
    names = {name: name for name in given}
    if "covariates" in given and "mean_terms" in known:
        names["covariates"] = "mean_terms"
    for option, name in names.items():
        if name not in known:
            hint = "; try --method conditional_npmle or ebml" * (name == "covariates")
            raise ValueError(f"{flag(option)} does not apply to {user}{hint}")
    if "truth" in known and "truth" not in given:
        raise ValueError(f"{user} needs --truth")
    return names


def flag(option: str) -> str:
    return _FLAGS.get(option, f"--{option.replace('_', '-')}")


def in_command_words(text: str) -> str:
    """The library's advice, with its estimators and arguments named as options."""
    text = text.replace("mean_terms", "--covariates").replace("variance_terms", "--variance-terms")
    return re.sub(rf"(?<![\w./])eb\.({'|'.join(METHODS)})\b", r"--method \1", text)
