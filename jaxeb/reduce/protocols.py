"""What the reduction and the solvers ask of a family, which they may not import."""

from typing import Any, ClassVar, Protocol, Self, TypeAlias, TypeVar

from jaxeb.core.arrays import Array, Scalar
from jaxeb.core.pytree import Pytree

# Values of theta along the first axis: one array, or a pytree with one for each parameter.
Atoms: TypeAlias = Array | dict[str, Array] | Pytree


class Likelihoods(Protocol):
    """A pytree with a unit axis. The methods are those of one unit, and `theta` is one atom."""

    def log_kernel(self, theta: Any, /) -> Array: ...

    def log_constant(self) -> Scalar: ...


class Family(Likelihoods, Protocol):
    """The part of `Data` that is used below it, where each member is described."""

    support: ClassVar[tuple[float, float]]
    whole: ClassVar[tuple[str, ...]]

    def __len__(self) -> int: ...

    def log_prob(self, theta: Any, /) -> Array: ...

    def raw(self) -> Array: ...

    def missing(self) -> Array: ...

    def valid(self) -> Array: ...

    def filled(self) -> Self: ...

    def centred(self) -> tuple[Self, Scalar]: ...

    def peak(self) -> tuple[Array, Array]: ...

    def theta_at(self, location: Array, /) -> Array: ...

    def can_compress(self) -> bool: ...

    def knows_peak(self) -> bool: ...


AnyFamily = TypeVar("AnyFamily", bound=Family)
