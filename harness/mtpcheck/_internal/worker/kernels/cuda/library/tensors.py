"""The tensors of Paddle's interface for custom operators."""

from collections.abc import Sequence
from math import prod
from typing import Any

from mtpcheck._internal.worker.kernels.cuda.faults import ThrownError
from mtpcheck._internal.worker.kernels.cuda.library.registry import Builtin, builtin
from mtpcheck._internal.worker.kernels.cuda.memory import SIZES, Allocation
from mtpcheck._internal.worker.kernels.cuda.numbers import Value, conversion
from mtpcheck._internal.worker.kernels.cuda.threads import Frame

#: Paddle's name and the interpreter's for each `DataType`, in the order of the parser's paddle.h.
DTYPES = {
    "bool": "bool",
    "int8": "i8",
    "uint8": "u8",
    "int16": "i16",
    "int32": "i32",
    "int64": "i64",
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float64": "f64",
}
_ORDER = list(DTYPES)
#: `AllocationType::GPU` in the parser's paddle.h.
_GPU = 2


class Tensor:
    """A view of an allocation. Its elements are taken to be adjacent, as a kernel takes them."""

    #: Its `AllocationType`. The caller's tensors stand for those of a GPU.
    place = _GPU

    def __init__(
        self,
        shape: Sequence[int],
        dtype: str,
        allocation: Allocation | None = None,
        offset: int = 0,
    ) -> None:
        self.shape, self.dtype = shape, dtype
        self.allocation, self.offset = allocation, offset
        #: Whether interpreted code has allocated it.
        self.is_new = False
        #: The caller's own object for an argument.
        self.original: Any = None

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_defined(self) -> bool:
        return self.allocation is not None

    def alias(self) -> "Tensor":
        alias = object.__new__(Tensor)  # `copy.copy` takes several times as long.
        vars(alias).update(vars(self))
        return alias

    def content(self) -> memoryview:
        assert self.allocation is not None
        return self.allocation.bytes[
            self.offset : self.offset + self.size * SIZES[DTYPES[self.dtype]]
        ]


def tensors_in(values: Sequence[Value]) -> list[Tensor]:
    tensors = []
    for value in values:
        if type(value) is Tensor:
            tensors.append(value)
        elif type(value) is list:
            tensors += tensors_in(value)
    return tensors


def _new(call: Builtin, shape: Sequence[int], dtype: str, place: int = _GPU) -> Tensor:
    if any(size < 0 for size in shape):
        raise ThrownError(f"a tensor cannot have the shape {list(shape)} ({call.machine.site})")
    size = prod(shape) * SIZES[DTYPES[dtype]]
    allocation = call.machine.memory.fresh(size, f"the tensor from line {call.machine.site.line}")
    tensor = Tensor(list(shape), dtype, allocation)
    tensor.is_new, tensor.place = True, place
    return tensor


def _dtype_at(call: Builtin, index: int) -> str:
    return _ORDER[index] if index < len(_ORDER) else call.machine.refuse("a tensor of this dtype")


@builtin("tensor.undefined")
def undefined(call: Builtin, frame: Frame) -> Tensor:
    return Tensor([0], "float32")


@builtin("tensor.empty")
def empty(call: Builtin, frame: Frame, shape: list[int], dtype: int, place: Any) -> Tensor:
    return _new(call, shape, _dtype_at(call, dtype), place[0])


@builtin("tensor.resize")
def resize(call: Builtin, frame: Frame, tensor: Tensor, shape: list[int]) -> None:
    tensor.shape = list(shape)


@builtin("tensor.allocate")
def allocate(
    call: Builtin, frame: Frame, tensor: Tensor, allocator: int, dtype: int, size: int
) -> None:
    vars(tensor).update(vars(_new(call, tensor.shape, _dtype_at(call, dtype))))


@builtin("tensor.full")
def full(
    call: Builtin, frame: Frame, shape: list[int], value: Value, dtype: int, place: Any
) -> Tensor:
    tensor, memory = empty(call, frame, shape, dtype, place), call.machine.memory
    name = DTYPES[tensor.dtype]
    address = memory.allocate(SIZES[name], "a value")
    memory.storer(name)(address, 0, conversion(call.parameters[1], name)(value))
    tensor.content()[:] = bytes(memory.span(address, SIZES[name], False)) * tensor.size
    assert tensor.allocation is not None
    tensor.allocation.may_be_unset = False
    return tensor


@builtin("tensor.shape")
def shape(call: Builtin, frame: Frame, tensor: Tensor) -> list[int]:
    return list(tensor.shape)


@builtin("tensor.as_shape")
def as_shape(call: Builtin, frame: Frame, tensor: Tensor) -> list[int]:
    if tensor.allocation is None or tensor.dtype not in ("int32", "int64"):
        raise ThrownError(f"a tensor of {tensor.dtype} is not a shape ({call.machine.site})")
    memory = call.machine.memory
    address, load = (
        memory.map(tensor.allocation) + tensor.offset,
        memory.loader(DTYPES[tensor.dtype]),
    )
    return [load(address, index) for index in range(tensor.size)]


@builtin("tensor.slice")
def rows(call: Builtin, frame: Frame, tensor: Tensor, begin: int, end: int) -> Tensor:
    if not tensor.shape or not 0 <= begin < end <= tensor.shape[0]:
        problem = f"a tensor of the shape {list(tensor.shape)} has no rows {begin} to {end}"
        raise ThrownError(f"{problem} ({call.machine.site})")
    part = tensor.alias()
    part.shape, part.original = [end - begin, *tensor.shape[1:]], None
    part.offset += begin * prod(tensor.shape[1:]) * SIZES[DTYPES[tensor.dtype]]
    return part


@builtin("tensor.place")
def place_of(call: Builtin, frame: Frame, tensor: Tensor) -> list[int]:
    return [tensor.place]


@builtin("tensor.size")
def size(call: Builtin, frame: Frame, tensor: Tensor) -> int:
    return tensor.size


@builtin("tensor.dtype")
def dtype(call: Builtin, frame: Frame, tensor: Tensor) -> int:
    return _ORDER.index(tensor.dtype)


@builtin("tensor.initialized")
def initialized(call: Builtin, frame: Frame, tensor: Tensor) -> bool:
    return tensor.is_defined


@builtin("SizeOf")
def size_of(call: Builtin, frame: Frame, index: int) -> int:
    return SIZES[DTYPES[_dtype_at(call, index)]]


@builtin("tensor.data")
def data(call: Builtin, frame: Frame, tensor: Tensor) -> int:
    if tensor.allocation is None:
        raise ThrownError(f"the tensor has no memory ({call.machine.site})")
    if call.pointee not in ("void", DTYPES[tensor.dtype]):
        wanted = next((name for name, own in DTYPES.items() if own == call.pointee), call.pointee)
        problem = f"{tensor.allocation.name} is {tensor.dtype}, and is read as {wanted}"
        raise ThrownError(f"{problem} ({call.machine.site})")
    return call.machine.memory.map(tensor.allocation) + tensor.offset


@builtin("tensor.clone")
def clone(call: Builtin, frame: Frame, tensor: Tensor, place: Any, blocking: bool) -> Tensor:
    result = _new(call, tensor.shape, tensor.dtype, place[0])
    result.content()[:] = tensor.content()
    assert result.allocation is not None
    assert tensor.allocation is not None
    result.allocation.name = tensor.allocation.name
    result.allocation.may_be_unset = tensor.allocation.may_be_unset
    return result


@builtin("tensor.copy_from")
def copy_from(call: Builtin, frame: Frame, target: Tensor, source: Tensor, *unused: Value) -> None:
    if (list(target.shape), target.dtype) != (list(source.shape), source.dtype):
        call.machine.refuse("a copy between tensors of different shapes or dtypes")
    assert target.allocation is not None
    memory, content = call.machine.memory, source.content()
    if source.allocation and source.allocation.may_be_unset and memory.filler in bytes(content):
        call.machine.suspect(source.allocation.name)
    memory.span(memory.map(target.allocation) + target.offset, len(content), True)[:] = content
