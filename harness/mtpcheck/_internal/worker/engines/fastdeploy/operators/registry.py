"""How a stand-in is declared: the C++ that it stands for, and the tensors that it takes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from mtpcheck._internal.worker.engines.protocol import Array

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Layout:
    dtype: str | None  # None for any
    flat: bool = False  # kernels take a column of one value a request as a vector


Flags = Annotated[Array, Layout("bool", flat=True)]
Ints = Annotated[Array, Layout("int32", flat=True)]
Longs = Annotated[Array, Layout("int64", flat=True)]
Floats = Annotated[Array, Layout("float32", flat=True)]
IntRows = Annotated[Array, Layout("int32")]
LongRows = Annotated[Array, Layout("int64")]
FloatRows = Annotated[Array, Layout("float32")]
#: Of any precision. A stand-in sees 16-bit values as float32.
Values = Annotated[Array, Layout(None)]
#: Its type is checked against the declaration, and the stand-in does not read it.
Unused = Any


@dataclass(frozen=True)
class StandIn:
    function: Callable[..., Any]
    #: Patterns under custom_ops/gpu_ops, or `file::function`. The first declares the operator.
    sources: tuple[str, ...]
    arity: int
    #: It writes to the queue between FastDeploy's processes, which is not used on any device.
    transport: bool
    #: It decides nothing, so it is trusted where there is no C++ to read, as in a wheel.
    trivial: bool


#: An operator whose arguments have changed between commits has a stand-in for each count.
STAND_INS: dict[str, list[StandIn]] = {}


def stands_for(
    *sources: str, name: str = "", arity: int = 0, transport: bool = False, trivial: bool = False
) -> Callable[[F], F]:
    """`arity` is for a function that takes its last arguments as `*rest`."""

    def register(function: F) -> F:
        count = arity or function.__code__.co_argcount
        stand_in = StandIn(function, sources, count, transport, trivial)
        STAND_INS.setdefault(name or function.__name__, []).append(stand_in)
        return function

    return register
