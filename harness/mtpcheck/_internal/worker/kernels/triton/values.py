"""A kernel's scalars and blocks, and the operations that work on them lane by lane."""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from mtpcheck._internal.worker.kernels.triton import dtypes, tails
from mtpcheck._internal.worker.kernels.triton.dtypes import BFLOAT16, BOOL, FLOAT32, DType
from mtpcheck._internal.worker.kernels.triton.faults import InvalidKernelError, NotInterpretedError
from mtpcheck._internal.worker.kernels.triton.programs import Array, Diverged, running
from mtpcheck._internal.worker.kernels.triton.tails import Tail, TooNarrow, step_of

NUMBERS = (bool, int, float)
MOST_ELEMENTS = 2**20
_NEW_AXES = [(slice(None), *(None,) * count) for count in range(8)]

#: Gives the step of a result's tail from the operands, or None. See `tails`.
StepRule = Callable[["Block", "Block"], int | None]


def checked_shape(*shape: Any) -> tuple[int, ...]:
    """Return a block's shape, which is passed either as several arguments or as one sequence."""
    sizes = tuple(shape[0] if isinstance(shape[0], tuple | list) else shape)
    for size in sizes:
        if type(size) is not int:
            raise InvalidKernelError("the size of a block must be a constexpr integer")
        if size < 1 or size & (size - 1):
            raise InvalidKernelError(f"the size of a block must be a power of 2, and not {size}")
    if prod(sizes) > MOST_ELEMENTS:
        raise InvalidKernelError(f"a block of the shape {sizes} is too large")
    return sizes


def number_in(value: float, dtype: DType) -> "Block":
    """Return a constant as a scalar of this type. Triton has no constant for a negative zero."""
    return Block(dtypes.convert(np.array([value or 0]), dtype))


# No operation changes a block in place, so kernels can share their constants.
@lru_cache(maxsize=4096, typed=True)
def _number(value: float) -> "Block":
    return number_in(value, dtypes.type_of_number(value))


@lru_cache(maxsize=4096, typed=True)
def _number_beside(value: float, dtype: DType, divides: bool) -> "Block":
    return number_in(value, dtypes.type_beside(dtype, value, divides))


def as_block(value: Any) -> "Block":
    if type(value) is Block:
        return value
    if type(value) not in NUMBERS:
        raise NotInterpretedError(f"a {type(value).__name__} in place of a number")
    return _number(value)


def as_scalar(value: Any) -> Any:
    """Turn Python's numbers into scalars of the kernel, as Triton does on assignment."""
    if type(value) is Block:
        return value
    if type(value) is tuple:
        return tuple(map(as_scalar, value))
    return _number(value) if type(value) in NUMBERS else value


def promoted(x: Any, y: Any, divides: bool = False) -> tuple["Block", "Block"]:
    """Convert two operands, which may be constants, to their common type."""
    if type(x) is Block and type(y) in NUMBERS:
        y = _number_beside(y, x.data.dtype, divides)
        return (x if x.data.dtype is y.data.dtype else x.astype(y.data.dtype)), y
    if type(y) is Block and type(x) in NUMBERS:
        y, x = promoted(y, x, divides)
        return x, y
    if type(x) is not Block or type(y) is not Block:
        x, y = as_block(x), as_block(y)
    if x.data.dtype is y.data.dtype and not divides:
        return x, y
    common = dtypes.common_type(x.data.dtype, y.data.dtype, divides)
    return x.astype(common), y.astype(common)


def broadcast(*blocks: "Block") -> tuple[Sequence["Block"], int]:
    """Give blocks the same rank and the same lanes, so that NumPy can broadcast their data.

    Also return their width if they are narrowed, and otherwise 0.
    """
    rank = width = 0
    for block in blocks:
        if block.data.ndim > rank:
            rank = block.data.ndim
        if block.tail:
            width = block.tail.width
    if width and rank > 2:
        raise TooNarrow
    fitted = []
    for block in blocks:
        data = block.data
        if data.ndim < rank:
            block = Block(data[_NEW_AXES[rank - data.ndim]])
        elif width and (own := block.tail.width if block.tail else data.shape[1]) != 1:
            if own != width:
                raise InvalidKernelError(f"blocks of {own} and {width} lanes do not broadcast")
            if not block.tail:
                block = Block(*tails.narrow(data, running.lanes))
        fitted.append(block)
    return fitted, width


def lanewise(function: Callable[..., Any], *operands: "Block") -> "Block":
    """Apply a function of arrays that treats each lane on its own."""
    blocks, width = broadcast(*operands)
    result = function(*[block.data for block in blocks])
    if not width:
        return Block(result)
    is_constant = all(step_of(block.tail) == 0 for block in blocks)
    return Block(result, Tail(width, 0 if is_constant else None))


def combine(function: Callable[..., Any], x: "Block", y: "Block", rule: StepRule | None) -> "Block":
    """Do as `lanewise` does for two operands, with a rule for tails that are not constant.

    Most of a kernel's time is spent here, so the usual cases do not go through `broadcast`.
    """
    a, b, tail = x.data, y.data, x.tail or y.tail
    if tail is None or a.ndim == 1 or b.ndim == 1:
        if a.ndim > b.ndim:
            b = b[_NEW_AXES[a.ndim - b.ndim]]
        elif a.ndim < b.ndim:
            a = a[_NEW_AXES[b.ndim - a.ndim]]
        if tail is None or tail.step == 0:
            return Block(function(a, b), tail)
    elif x.tail == y.tail and tail.step == 0:
        return Block(function(a, b), tail)
    elif not (x.tail and y.tail and x.tail.width == y.tail.width):
        (x, y), _ = broadcast(x, y)
        a, b = x.data, y.data
        if step_of(x.tail) == step_of(y.tail) == 0:
            return Block(function(a, b), tail)
    return Block(function(a, b), Tail(tail.width, rule(x, y) if rule else None))


def _step_of_sum(x: "Block", y: "Block", sign: int = 1) -> int | None:
    first, second = step_of(x.tail), step_of(y.tail)
    return None if first is None or second is None else first + sign * second


def _step_of_product(x: "Block", y: "Block") -> int | None:
    line, factor = (x, y) if x.tail else (y, x)
    step = step_of(line.tail)
    return step * int(factor.data.item()) if step and factor.data.size == 1 else None


def _step_of_and(x: "Block", y: "Block") -> int | None:
    return 0 if tails.is_zero(x.data, x.tail) or tails.is_zero(y.data, y.tail) else None


def _step_of_or(x: "Block", y: "Block") -> int | None:
    return 0 if tails.is_true(x.data, x.tail) or tails.is_true(y.data, y.tail) else None


def _operator(
    function: Callable[[Array, Array], Any],
    rule: StepRule | None = None,
    on_bits: Callable[[Array, Array], Any] | None = None,
    divides: bool = False,
) -> tuple[Any, Any]:
    """Make an operator's method and its reflected method. `on_bits` is its form for `tl.int1`."""

    def apply(x: Any, y: Any) -> Any:
        if type(y) is not Block and type(y) not in NUMBERS:
            return NotImplemented  # A pointer implements this operation.
        x, y = promoted(x, y, divides)
        dtype = x.data.dtype
        result = combine(on_bits if dtype is BOOL and on_bits else function, x, y, rule)
        return result.astype(BFLOAT16) if dtype is BFLOAT16 else result

    return apply, lambda y, x: apply(x, y)


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else a.astype(FLOAT32) / b.astype(FLOAT32)


def _quotient(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        raise InvalidKernelError("// needs integers")
    return (a - np.fmod(a, b)) // b  # towards zero, as in C


def _shift_right(x: Any, y: Any, is_signed: bool) -> "Block":
    """Shift in the common type. Whether that fills with the sign is decided before promotion."""
    x, y = promoted(x, y)
    dtype = x.data.dtype
    if dtype.kind not in "iu":
        raise NotInterpretedError(f">> on {dtype}")
    view = np.dtype(f"{'i' if is_signed else 'u'}{dtype.itemsize}")
    return combine(lambda a, b: (a.view(view) >> b.view(view)).view(dtype), x, y, None)


def _comparison(function: Callable[[Array, Array], Any]) -> Any:
    """Make a comparison's method. A constant keeps its own type here, unlike in arithmetic."""
    is_equality = function in (operator.eq, operator.ne)

    def compare(self: "Block", other: Any) -> Any:
        if other is None:
            return NotImplemented
        x, y = promoted(self, as_block(other))
        result = combine(function, x, y, None)
        if not result.tail or result.tail.step == 0:
            return result
        # Two straight lines cross at most once, so their order at both ends holds in between.
        if x.data.ndim == y.data.ndim:
            (x, y), _ = broadcast(x, y)
        if (
            tails.ends_agree(result.data)
            and tails.is_straight(x.data, x.tail)
            and tails.is_straight(y.data, y.tail)
            and (not is_equality or tails.ends_agree(combine(operator.lt, x, y, None).data))
        ):
            result.tail = Tail(result.tail.width, 0)
        return result

    return compare


class Block:
    """A scalar or a block of a kernel, for all running programs at once.

    `data` has the shape [programs, *shape], or [1, *shape] if all programs have the same value.
    Only a narrowed block has a `tail`.
    """

    __slots__ = ("data", "tail")
    __array_ufunc__ = None

    def __init__(self, data: Array, tail: Tail | None = None) -> None:
        self.data, self.tail = data, tail

    def __repr__(self) -> str:
        """A debugger shows this. It has a row for each program, unless all have the same value."""
        rows = self.whole()
        values = np.array2string(rows[0] if len(rows) == 1 else rows, separator=", ", threshold=64)
        return values if len(rows) == 1 else f"<by program: {values}>"

    @property
    def dtype(self) -> Any:
        return dtypes.TRITON_TYPES[self.data.dtype]

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.tail.width,) if self.tail else self.data.shape[1:]

    def whole(self) -> Array:
        """Return the data of every lane."""
        if self.tail:
            raise TooNarrow
        return self.data

    def astype(self, dtype: DType) -> "Block":
        data, tail = self.data, self.tail
        if data.dtype is dtype:
            return self
        if tail and tail.step:
            # A wrap in a small type would become a jump in a larger one.
            widens = dtype.itemsize > data.itemsize
            if dtype.kind not in "iu" or (widens and not tails.is_straight(data, tail)):
                tail = Tail(tail.width, None)
        return Block(dtypes.convert(data, dtype), tail)

    def _common_value(self) -> Any:
        """Return the value of a scalar, or raise `Diverged` if the programs disagree on it."""
        if self.data.ndim > 1:
            raise NotInterpretedError("a block in place of a scalar")
        values = self.data.tolist()
        if values.count(values[0]) != len(values):
            raise Diverged(self.data)
        return values[0]

    def __index__(self) -> int:
        return int(self._common_value())

    def __bool__(self) -> bool:
        return bool(self.astype(BOOL)._common_value())

    def __getitem__(self, index: Any) -> "Block":
        parts = index if isinstance(index, tuple) else (index,)
        if any(part is not None and part != slice(None) for part in parts):
            raise InvalidKernelError("a block can be indexed only with : and None")
        return Block(self.whole()[(slice(None), *parts)])

    def __iter__(self) -> Any:
        raise InvalidKernelError("a block cannot be unpacked")

    def __neg__(self) -> Any:
        if self.data.dtype.kind == "f":
            return lanewise(operator.neg, self).astype(self.data.dtype)
        return False - self

    def __invert__(self) -> "Block":
        return lanewise(operator.invert, self)

    def __rshift__(self, other: Any) -> "Block":
        return _shift_right(self, other, self.data.dtype.kind == "i")

    def __rrshift__(self, other: Any) -> "Block":
        return _shift_right(other, self, self.data.dtype.kind == "i")

    __add__, __radd__ = _operator(operator.add, _step_of_sum, on_bits=operator.xor)
    __sub__, __rsub__ = _operator(
        operator.sub, lambda x, y: _step_of_sum(x, y, -1), on_bits=operator.xor
    )
    __mul__, __rmul__ = _operator(operator.mul, _step_of_product)
    __truediv__, __rtruediv__ = _operator(_divide, divides=True)
    __floordiv__, __rfloordiv__ = _operator(_quotient, divides=True)
    __mod__, __rmod__ = _operator(np.fmod, divides=True)
    __and__, __rand__ = _operator(operator.and_, _step_of_and)
    __or__, __ror__ = _operator(operator.or_, _step_of_or)
    __xor__, __rxor__ = _operator(operator.xor)
    __lshift__, __rlshift__ = _operator(operator.lshift)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __hash__ = None  # type: ignore[assignment]
