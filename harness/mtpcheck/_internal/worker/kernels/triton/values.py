"""A kernel's values (scalars, blocks and pointers), with Triton's rules for types."""

import ctypes
import operator
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np
import triton.language as tl

from mtpcheck._internal.worker.kernels.triton.programs import Array, running

_INTEGER_NAMES = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
TRITON_TYPES = {
    np.dtype(name): getattr(tl, name) for name in (*_INTEGER_NAMES, "float16", "float32", "float64")
} | {np.dtype(bool): tl.int1}
_NUMPY_TYPES = {kind.name: dtype for dtype, kind in TRITON_TYPES.items()}
# NumPy has no bfloat16. Such values are held as float32, and rounded when cast or stored.
_NUMPY_TYPES["bf16"] = FLOAT = np.dtype("float32")
_NEW_AXES = [(slice(None), *(None,) * count) for count in range(8)]
#: The order in which the kinds of NumPy type are promoted.
_KIND_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2}
_INT64 = np.dtype(np.int64)
#: The size assumed for the memory behind an address that a kernel has read from a table.
_UNKNOWN_SIZE = 2**47


class Diverged(BaseException):
    """Programs disagree on a branch or on a loop's length. `keys` has each program's value."""

    def __init__(self, keys: Array) -> None:
        self.keys = keys


class TooNarrow(BaseException):
    """The result depends on lanes that a narrowed block leaves out."""


def is_narrowed(data: Array) -> bool:
    """Say whether a block leaves lanes out.

    A narrowed block has its first 2^k + 1 lanes and its last lane. Any other has 2^k lanes.
    """
    return data.ndim == 2 and (lanes := data.shape[1]) & (lanes - 1) != 0


def require_constant_tail(data: Array) -> None:
    """Raise `TooNarrow` unless the last two lanes of a narrowed block are equal.

    The left-out lanes lie between these two, and are then taken to have the same value.
    """
    if is_narrowed(data) and data[:, -1].tobytes() != data[:, -2].tobytes():
        raise TooNarrow


def sizes_of(shape: tuple[Any, ...]) -> tuple[int, ...]:
    """Return a shape that was passed either as several arguments or as one sequence."""
    return tuple(map(int, shape[0] if isinstance(shape[0], tuple | list) else shape))


def numpy_type(kind: Any) -> np.dtype[Any]:
    return _NUMPY_TYPES[kind.name]


def to_bfloat16(data: Array) -> Array:
    """Round to the nearest bfloat16, and return its bits."""
    bits = data.astype(FLOAT).view(np.uint32)
    rounded: Array = ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype(np.uint16)
    return rounded


def from_bfloat16(bits: Array) -> Array:
    return (bits.astype(np.uint32) << 16).view(FLOAT)


def array_of(value: Any) -> Array:
    """Return a block's data, or a Python number as an array of the type that Triton gives it."""
    if type(value) is Block:
        return value.data
    return _array_of_integer(value) if type(value) is int else _array_of_number(value)


def _array_of_number(value: Any) -> Array:
    if isinstance(value, bool):
        return np.array([value])
    if isinstance(value, float):
        return np.array([value], FLOAT if abs(value) < 3.4e38 or np.isinf(value) else np.float64)
    value = operator.index(value)
    if value < 2**32:
        return np.array([value], "i8" if value < -(2**31) else "i4" if value < 2**31 else "u4")
    return np.array([value], "i8" if value < 2**63 else "u8")


#: No operation changes a block's data in place, so kernels can share the arrays of integers.
_array_of_integer = lru_cache(maxsize=4096)(_array_of_number)


@lru_cache(maxsize=4096)
def _integer_beside(value: int, dtype: np.dtype[Any], ndim: int) -> Array:
    """Return an integer as `operands` would, beside a block of integers of this type and rank."""
    return _array_of_number(value).astype(dtype).reshape((1,) * ndim)


def aligned(first: Array, second: Array) -> tuple[Array, Array]:
    """Give two arrays the same rank, so that they broadcast. Axis 0 remains the program."""
    missing = first.ndim - second.ndim
    if missing > 0:
        return first, second[_NEW_AXES[missing]]
    return first[_NEW_AXES[-missing]], second


@cache
def _common_type(first: np.dtype[Any], second: np.dtype[Any]) -> np.dtype[Any]:
    return max(first, second, key=lambda t: (_KIND_RANKS[t.kind], t.itemsize, t.kind == "u"))


def operands(left: Any, right: Any) -> tuple[Array, Array]:
    """Convert two operands to arrays of their common type and rank.

    A Python number takes the type of the block beside it, unless the number is of a higher kind
    (boolean, then integer, then float).
    """
    a = left.data if type(left) is Block else array_of(left)
    if type(right) is int and type(left) is Block and a.dtype.kind in "iu":  # the usual case
        return a, _integer_beside(right, a.dtype, a.ndim)
    b = right.data if type(right) is Block else array_of(right)
    if a.dtype != b.dtype:
        common = _common_type(a.dtype, b.dtype)
        if (type(left) is Block) != (type(right) is Block):
            block_type = a.dtype if type(left) is Block else b.dtype
            common = (
                block_type if _KIND_RANKS[block_type.kind] == _KIND_RANKS[common.kind] else common
            )
        if common.kind == "f":  # Round a Python number only once, to its final type.
            a = a if type(left) is Block else np.array([left], common)
            b = b if type(right) is Block else np.array([right], common)
        a, b = a.astype(common, copy=False), b.astype(common, copy=False)
    return (a, b) if a.ndim == b.ndim else aligned(a, b)


def _divide(a: Array, b: Array) -> Any:
    return (
        a / b if a.dtype.itemsize > 2 and a.dtype.kind == "f" else a.astype(FLOAT) / b.astype(FLOAT)
    )


def _quotient(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b  # towards zero, as in C


def _non_monotonic(function: Callable[[Array, Array], Any]) -> Callable[[Array, Array], Any]:
    """Wrap an operation, such as `%`, that is not monotonic in its integer operands.

    Equal results in the two lanes of the tail say nothing about the lanes between them, so the
    operands themselves must be constant there.
    """

    def checked(a: Array, b: Array) -> Any:
        if a.dtype.kind in "iu":
            require_constant_tail(a)
            require_constant_tail(b)
        return function(a, b)

    return checked


def _binary(function: Callable[[Array, Array], Any]) -> tuple[Any, Any]:
    """Make a binary operator's method and its reflected method."""

    def forward(self: "Block", other: Any) -> Any:
        if type(other) is Block:
            a, b = self.data, other.data
            if a.dtype is b.dtype and a.ndim == b.ndim:
                return Block(function(a, b))
        elif not isinstance(other, int | float | np.integer):
            return NotImplemented  # `Pointer` implements this operation.
        return Block(function(*operands(self, other)))

    return forward, lambda self, other: Block(function(*operands(other, self)))


def _comparison(function: Callable[[Array, Array], Any]) -> Any:
    def compare(self: "Block", other: Any) -> Any:
        if other is None:
            return NotImplemented
        a, b = operands(self, other)
        result = function(a, b)
        if is_narrowed(result):
            require_constant_tail(result)
            if function in (
                operator.eq,
                operator.ne,
            ):  # A left-out lane may be the one that matches.
                require_constant_tail(a < b)
        return Block(result)

    return compare


class Block:
    """A scalar or a block of a kernel, for all running programs at once.

    `data` has the shape [programs, *shape], or [1, *shape] if all programs have the same value.
    """

    __slots__ = ("data",)
    __array_ufunc__ = None

    def __init__(self, data: Array) -> None:
        self.data = data

    @property
    def dtype(self) -> Any:
        return TRITON_TYPES[self.data.dtype]

    @property
    def shape(self) -> tuple[int, ...]:
        if is_narrowed(self.data):
            raise TooNarrow
        return self.data.shape[1:]

    def to(self, dtype: Any, fp_downcast_rounding: None = None, bitcast: bool = False) -> Any:
        if dtype.is_ptr():
            return pointer_at(self.data, dtype.element_ty)
        if bitcast:
            return Block(self.data.view(numpy_type(dtype)))
        if dtype.name == "bf16":
            return Block(from_bfloat16(to_bfloat16(self.data)))
        return Block(self.data.astype(numpy_type(dtype), copy=False))

    def reshape(self, *shape: Any, can_reorder: bool = False) -> "Block":
        if is_narrowed(self.data):
            raise TooNarrow
        data, lanes = self.data.reshape(len(self.data), *sizes_of(shape)), running.lanes
        wide = data.ndim == 2 and data.shape[1] > 2 * lanes
        return Block(
            data[:, : lanes + 2] if wide and (data[:, lanes:] == data[:, -1:]).all() else data
        )

    def trans(self, *dims: Any) -> "Block":
        rank = len(self.shape)
        order = sizes_of(dims) if dims else (*range(rank - 2), rank - 1, rank - 2)
        return Block(self.data.transpose(0, *(axis + 1 for axis in order)))

    T = property(trans)

    def _common_value(self) -> Any:
        """Return the value of a scalar, or raise `Diverged` if the programs disagree on it."""
        if self.data.ndim > 1:
            raise TypeError("a block cannot decide a branch")
        values = self.data.tolist()
        if values.count(values[0]) != len(values):
            raise Diverged(self.data)
        return values[0]

    def __index__(self) -> int:
        return int(self._common_value())

    def __bool__(self) -> bool:
        return bool(
            (self if self.data.dtype.kind == "b" else Block(self.data != 0))._common_value()
        )

    def __getitem__(self, index: Any) -> "Block":
        if is_narrowed(self.data):
            raise TooNarrow
        return Block(self.data[(slice(None), *(index if isinstance(index, tuple) else [index]))])

    def __neg__(self) -> "Block":
        return Block(-self.data)

    def __invert__(self) -> "Block":
        return Block(~self.data)

    __add__, __radd__ = _binary(operator.add)
    __sub__, __rsub__ = _binary(operator.sub)
    __mul__, __rmul__ = _binary(operator.mul)
    __truediv__, __rtruediv__ = _binary(_divide)
    __floordiv__, __rfloordiv__ = _binary(_quotient)
    __mod__, __rmod__ = _binary(_non_monotonic(np.fmod))
    __and__, __rand__ = _binary(_non_monotonic(operator.and_))
    __or__, __ror__ = _binary(_non_monotonic(operator.or_))
    __xor__, __rxor__ = _binary(_non_monotonic(operator.xor))
    __lshift__, __rlshift__ = _binary(operator.lshift)
    __rshift__, __rrshift__ = _binary(operator.rshift)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __hash__ = None  # type: ignore[assignment]


class Pointer:
    """A pointer or a block of pointers, as indices into a flat view of a tensor's storage."""

    __slots__ = ("element", "index", "memory")

    def __init__(self, memory: Array, element: Any, index: Array) -> None:
        self.memory, self.element, self.index = memory, element, index

    @property
    def dtype(self) -> Any:
        return tl.pointer_type(self.element)

    type = dtype

    def __add__(self, offset: Any) -> "Pointer":
        index, step = self.index, array_of(offset)
        if index.ndim != step.ndim:
            index, step = aligned(index, step)
        if step.dtype is not _INT64:
            step = step.astype(_INT64)
        return Pointer(self.memory, self.element, index + step)

    __radd__ = __add__

    def __sub__(self, offset: Any) -> "Pointer":
        return self + Block(-array_of(offset).astype(np.int64))

    def __getitem__(self, index: Any) -> "Pointer":
        return Pointer(self.memory, self.element, Block(self.index)[index].data)


@lru_cache(maxsize=4096)
def _view(address: int, size: int, dtype: np.dtype[Any]) -> Array:
    """View `size` bytes at an address as an array, without copying."""
    memory = memoryview((ctypes.c_char * size).from_address(address))
    return np.frombuffer(memory, dtype, size // dtype.itemsize)


@lru_cache(maxsize=64)
def _element_types(dtype: Any) -> tuple[np.dtype[Any], Any]:
    """Return the NumPy type that stores a torch type, and the corresponding Triton type."""
    name = str(dtype).removeprefix("torch.")
    if name == "bfloat16":
        return np.dtype(np.uint16), tl.bfloat16
    return np.dtype(name), TRITON_TYPES[np.dtype(name)]


@lru_cache(maxsize=1024)
def _index_of(offset: int) -> Array:
    return np.array([offset])


def pointer_into(tensor: Any) -> Pointer:
    """Return a pointer to a tensor's first element."""
    storage, (stored, element) = tensor.untyped_storage(), _element_types(tensor.dtype)
    size = storage.nbytes()
    memory = _view(storage.data_ptr(), size, stored) if size else np.zeros(0, stored)
    return Pointer(memory, element, _index_of(tensor.storage_offset()))


def pointer_at(addresses: Array, element: Any) -> Pointer:
    """Return pointers to addresses that a kernel has computed or loaded."""
    stored = np.dtype(np.uint16) if element is tl.bfloat16 else numpy_type(element)
    first = int(addresses.flat[0])
    if addresses.ndim == 1:
        first = int(Block(addresses))
    elif addresses.any():
        first = int(addresses[addresses != 0].min())
    index = (addresses.astype(np.int64) - first) // stored.itemsize
    return Pointer(_view(first, _UNKNOWN_SIZE, stored), element, index)
