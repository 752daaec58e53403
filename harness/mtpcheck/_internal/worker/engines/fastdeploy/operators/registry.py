"""Declares stand-ins: the C++ that each one follows, and the tensors that it takes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from mtpcheck._internal.worker.engines.protocol import Array

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Layout:
    """How a stand-in takes a tensor. The aliases below attach one to a parameter's annotation."""

    #: The dtype that the kernel reads, or None if it takes any.
    dtype: str | None
    #: Whether the stand-in gets a vector. FastDeploy often keeps one value per row as a column.
    flat: bool = False


Ints = Annotated[Array, Layout("int32", flat=True)]
Longs = Annotated[Array, Layout("int64", flat=True)]
Floats = Annotated[Array, Layout("float32", flat=True)]
IntRows = Annotated[Array, Layout("int32")]
LongRows = Annotated[Array, Layout("int64")]
FloatRows = Annotated[Array, Layout("float32")]
#: A tensor of any dtype. A stand-in sees 16-bit floats as float32.
Values = Annotated[Array, Layout(None)]
#: An argument that is passed on unconverted.
Unused = Any


@dataclass(frozen=True)
class StandIn:
    """A NumPy function that replaces a compiled operator."""

    function: Callable[..., Any]
    #: The C++ that the function follows, as glob patterns under custom_ops/gpu_ops.
    sources: tuple[str, ...]
    #: Whether the operator writes to the queue between FastDeploy's processes. The adapter has no
    #: such queue, so the operator is replaced on a GPU too.
    transport: bool


STAND_INS: dict[str, StandIn] = {}


def stand_in_for(*sources: str, transport: bool = False) -> Callable[[F], F]:
    """Register the decorated function as the stand-in for the operator of its name.

    The function gets its own parameters by position. With `**rest`, it gets the operator's further
    ones under their declared names, so that their number may differ between commits.
    """

    def register(function: F) -> F:
        STAND_INS[function.__name__] = StandIn(function, sources, transport)
        return function

    return register
