"""The base class of every family of observations."""

import functools
import importlib
import inspect
import operator
import os
import pkgutil
from typing import Any, ClassVar, NamedTuple, Self, cast

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, Scalar, length
from jaxeb.core.checks import as_columns, row_labels, shared_labels
from jaxeb.core.findings import enforce
from jaxeb.core.pytree import Pytree
from jaxeb.families.peak import find_peak

_SHORTCUTS = (
    "smooth",
    "normal_nodes",
    "log_kernel",
    "log_constant",
    "peak",
    "theta_at",
    "location_at",
    "from_peak",
    "centred",
)


class Interface(NamedTuple):
    """How a family meets the world outside Python."""

    saved_as: str
    saved_fields: tuple[str, ...]
    # The command line's options: each set that is enough, and those that may be added.
    options: tuple[set[str], ...]
    more_options: frozenset[str] = frozenset()
    # The field that sets a unit's precision, and its name on the axis of a plot.
    precision: tuple[str, str] | None = None


class Data(Pytree):
    """Noisy observations of one parameter per unit.

    A family declares its fields, each with one value per unit, and defines `log_prob` and `raw`.
    It may add `rules` and a `support`. The other methods have defaults that work for any
    likelihood with a single peak; overriding them buys speed.
    """

    support: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    smooth: ClassVar[bool] = False  # whether the likelihood is known to have no kinks
    whole: ClassVar[tuple[str, ...]] = ()  # the fields that hold counts
    # That of one unit's theta: () for a number, or a dictionary of the shapes of its parts.
    theta_shape: ClassVar[tuple[int, ...] | dict[str, tuple[int, ...]]] = ()
    # In a unit's error, as a mixture of normals: 1 for normal data, and 0 if it is no such mixture.
    normal_nodes: ClassVar[int] = 0
    # Only for the package's own families.
    interface: ClassVar[Interface | None] = None

    _is_input = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "log_prob" in vars(cls):
            # A parent's shortcuts describe the parent's likelihood, not this one.
            for name in _SHORTCUTS:
                if name not in vars(cls):
                    setattr(cls, name, vars(Data)[name])

    @runner.constructor
    def __post_init__(self) -> None:
        self._set_fields({name: getattr(self, name) for name in self.field_names()})
        self._check()

    def log_prob(self, theta: Any) -> Array:
        """The log-likelihood of one unit at one value of its parameter."""
        raise NotImplementedError(f"{type(self).__name__} must define log_prob(theta)")

    def raw(self) -> Array:
        """Each unit's estimate from its own observation alone."""
        raise NotImplementedError(f"{type(self).__name__} must define raw()")

    def rules(self) -> dict[str, Array]:
        """Each rule for valid input, in words, with the rows where it holds."""
        return {}

    def missing(self) -> Array:
        """The units that carry no information: by default, those with a NaN in any field."""
        return functools.reduce(operator.or_, (leaf != leaf for leaf in jax.tree.leaves(self)))

    def caveat(self, used: Array) -> str | None:
        """A warning about what the units marked in `used` cannot reveal of a prior."""
        return None

    def log_kernel(self, theta: Any) -> Array:
        """`log_prob`, less any terms without theta that are costly to repeat for every atom."""
        return self.log_prob(theta)

    def log_constant(self) -> Scalar:
        """The terms that `log_kernel` leaves out."""
        return 0.0

    def peak(self) -> tuple[Array, Array]:
        """The location and width of one unit's likelihood, on the axis of `theta_at`."""
        return find_peak(self.log_kernel, self.raw(), *self.support)

    @staticmethod
    def theta_at(location: Array) -> Array:
        """The parameter at a point of the axis on which likelihoods have a steady width."""
        return location

    @staticmethod
    def location_at(theta: Array) -> Array:
        """The inverse of `theta_at`."""
        return theta

    @classmethod
    def axis_ends(cls) -> tuple[Array, Array]:
        """The ends of the support, on the axis of `theta_at`."""
        low, high = (cls.location_at(cast(Array, np.float64(end))) for end in cls.support)
        return low, high

    @classmethod
    def from_peak(cls, location: Array, width: Array) -> Self:
        """The inverse of `peak`, if there is one. It lets large data sets be compressed."""
        raise NotImplementedError(f"{cls.__name__} has no inverse of peak()")

    @classmethod
    def can_compress(cls) -> bool:
        return inspect.getattr_static(cls, "from_peak") is not vars(Data)["from_peak"]

    @classmethod
    def knows_peak(cls) -> bool:
        """Whether the family promises a single peak, by saying where it is."""
        return cls.peak is not Data.peak

    def sampling_variance(self, theta: Array) -> Array | None:
        """That of each raw estimate, were its parameter `theta`. None if the family cannot say."""
        return None

    def count_divisor(self) -> Array | None:
        """For counts, what the first field is divided by to give the raw estimate."""
        return None

    def as_normals(self, farthest: Array) -> tuple["Data", Array]:
        """One unit as `normal_nodes` normal ones and their log weights, for theta to `farthest`."""
        raise NotImplementedError

    def centred(self) -> tuple[Self, Scalar]:
        """For a location family, these units moved near zero, and the amount taken off theta."""
        return self, 0.0

    @property
    def labels(self) -> Any:
        """The pandas index of the input, if it had one. Labels do not pass through transforms."""
        return vars(self).get("_labels")

    def columns(self) -> dict[str, Array]:
        """What a table shows of each unit."""
        return {name: getattr(self, name) for name in self.field_names()}

    def valid(self) -> Array:
        """The units that are missing or keep every rule."""
        return functools.reduce(operator.and_, self.rules().values(), True) | self.missing()

    def filled(self) -> Self:
        """The units with ones in place of the missing, whose NaN would spread through gradients."""
        missing = self.missing()
        return jax.tree.map(lambda leaf: xp.where(missing.T, 1.0, leaf.T).T, self)

    def guarded(self) -> Self:
        """The same units, whose `whole` fields refuse to be differentiated."""
        reason = "{} must be whole numbers, so there is no derivative with respect to them"
        fields = {
            n: runner.without_derivatives(getattr(self, n), reason.format(n)) for n in self.whole
        }
        return self.replace(**fields)

    def __len__(self) -> int:
        return length(self)

    def __repr__(self) -> str:
        shape = getattr(jax.tree.leaves(self)[0], "shape", ())
        units = " x ".join(f"{size:,}" for size in shape) or "1"
        return f"{type(self).__name__}(n={units}; {', '.join(self.field_names())})"

    def _set_fields(self, columns: dict[str, ArrayLike | None]) -> None:
        """Store the arguments, which come in the order of the fields under the user's names."""
        arrays = as_columns(columns).values()
        labels = shared_labels({name: row_labels(values) for name, values in columns.items()})
        vars(self).update(zip(self.field_names(), arrays, strict=True), _labels=labels)

    def _check(self) -> None:
        values = runner.values_of(self)
        enforce(values.rules(), unless=values.missing)


def require_data(data: object) -> None:
    if not isinstance(data, Data):
        raise TypeError(
            "data must be observations with a likelihood, such as eb.NormalData(x, se=se); "
            f"got {type(data).__name__}"
        )
    if np.ndim(jax.tree.leaves(data)[0]) != 1:
        raise ValueError("this is a batch of data sets: use it inside jax.vmap")


def require_normal(data: Data, user: str) -> None:
    require_data(data)
    if data.normal_nodes != 1:
        raise TypeError(
            f"{user} needs eb.NormalData; got {type(data).__name__}. eb.npmle takes any family"
        )


def require_estimates(data: Data, user: str) -> None:
    require_data(data)
    if not data.normal_nodes:
        raise TypeError(
            f"{user} needs eb.NormalData or eb.StudentData; got {type(data).__name__}. "
            "eb.npmle takes any family"
        )


def require_scalar_theta(data: Data, instead: str) -> None:
    require_data(data)
    if data.theta_shape != ():
        parts = " and a ".join(map(str, data.theta_shape))
        raise TypeError(f"a panel has a {parts} for each unit: use {instead}")


def is_normal(data: Data) -> bool:
    """A subclass with a likelihood of its own is not."""
    return data.normal_nodes == 1


@functools.cache
def built_in_families() -> list[tuple[type[Data], Interface]]:
    """Every class in this folder that declares an interface."""
    found = {}
    for module in pkgutil.iter_modules([os.path.dirname(__file__)], f"{__package__}."):
        for value in vars(importlib.import_module(module.name)).values():
            if isinstance(value, type) and (interface := vars(value).get("interface")):
                found[value] = interface
    return list(found.items())
