"""Empirical Bayes in JAX: better estimates from many noisy ones."""

import importlib
import re
from pathlib import Path
from typing import Any

__version__ = "0.1.0"

# Each name is loaded on first use, so that a program pays for what it uses.
_STUB = Path(__file__).with_suffix(".pyi").read_text(encoding="utf-8")
_HOMES = {name: home for home, name in re.findall(r"from (\S+) import \(?\s*(\w+)", _STUB)}

__all__ = sorted(_HOMES.keys() - {"bayes", "plot"})


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxeb' has no attribute {name!r}")
    if _HOMES[name] == __name__:
        return importlib.import_module(f"{__name__}.{name}")
    globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]
