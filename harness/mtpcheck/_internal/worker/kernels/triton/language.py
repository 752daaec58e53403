"""The implementation of `triton.language` that a rewritten kernel sees as `tl`.

A kernel that needs anything else is left to Triton's own interpreter.
"""

import builtins
import operator
from collections.abc import Callable, Iterator
from functools import cache, reduce
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl

from mtpcheck._internal.worker.kernels.triton.memory import atomic, load, store
from mtpcheck._internal.worker.kernels.triton.programs import Array, running
from mtpcheck._internal.worker.kernels.triton.values import (
    FLOAT,
    Block,
    Pointer,
    TooNarrow,
    aligned,
    array_of,
    is_narrowed,
    numpy_type,
    operands,
    require_constant_tail,
    sizes_of,
)

_NUMBERS = (bool, int, float)
_LOW_32_BITS = 0xFFFFFFFF


def as_scalar(value: Any) -> Any:
    """Turn a Python number into a scalar of the kernel, as Triton does on assignment."""
    return Block(array_of(value)) if isinstance(value, _NUMBERS) else value


def _as_boolean(value: Any) -> Any:
    return Block(value.data.astype(bool)) if type(value) is Block else bool(value)


def logical_not(value: Any) -> Any:
    """Implement `not`, which works lane by lane on a block."""
    return ~_as_boolean(value) if type(value) is Block else not value


def boolean_operation(is_and: bool, *parts: Callable[[], Any]) -> Any:
    """Implement `and` and `or`, which work lane by lane. Only a constant short-circuits them."""
    blocks, value = [], None
    for part in parts:
        if type(value := part()) is Block:
            blocks.append(_as_boolean(value))
        elif bool(value) != is_and:
            return value
    return reduce(operator.and_ if is_and else operator.or_, blocks) if blocks else value


def _range(start: Any, end: Any = None, step: Any = 1, *tuning: Any, **hints: Any) -> Iterator[Any]:
    """Implement `range` and `tl.range`. Programs diverge if their loops differ in length."""
    start, end = (0, start) if end is None else (start, end)
    if type(start) is type(end) is type(step) is int and 0 <= start <= end < 2**31 and step > 0:
        yield from map(as_scalar, range(start, end, step))  # a fast path for the usual case
        return
    first = Block(operands(as_scalar(start), as_scalar(end))[0])
    span, stride = aligned(array_of(end).astype(np.int64) - first.data, array_of(step))
    for number in range(Block(np.maximum(-(-span // stride), 0))):
        yield first + number * step


@cache
def _lane_numbers(start: int, end: int, computed: int) -> Array:
    """Return the numbers of a block's lanes, as [1, lanes]. A wide block is narrowed."""
    if end - start <= 2 * computed:
        return np.arange(start, end, dtype=np.int32)[None]
    return np.array([[*range(start, start + computed + 1), end - 1]], np.int32)


def _arange(start: int, end: int) -> Block:
    return Block(_lane_numbers(int(start), int(end), running.lanes))


def _full(shape: Any, value: Any, dtype: Any) -> Block:
    sizes = [int(size) for size in shape]
    if len(sizes) == 1:
        sizes = [_lane_numbers(0, sizes[0], running.lanes).size]
    data = value.data if type(value) is Block else np.array([value])
    ones, data = aligned(np.ones((1, *sizes), bool), data.astype(numpy_type(dtype)))
    return Block(np.where(ones, data, data))


def _where(condition: Any, x: Any, y: Any) -> Any:
    if type(x) is Pointer:
        return x if condition else y
    a, b = operands(x, y)
    selected, a = aligned(array_of(condition), a)
    return Block(np.where(selected, a, aligned(selected, b)[1]))


def _reduction_axis(block: Block, axis: int | None) -> tuple[Array, int]:
    """Return a block's data and the axis to reduce, allowing for the leading axis of programs."""
    if axis is None:
        return block.data.reshape(len(block.data), -1), 1
    return block.data, axis + 1 if axis >= 0 else axis


def _summands(block: Block, dtype: Any) -> Block:
    """Convert a block to the type in which Triton sums it. Left-out lanes must be zero."""
    data = block.data
    if is_narrowed(data) and data[:, -2:].any():
        raise TooNarrow
    if dtype is not None:
        return Block(data.astype(numpy_type(dtype)))
    small = data.dtype.kind != "f" and data.dtype.itemsize < 4
    return Block(data.astype("i4" if data.dtype.kind == "i" else "u4")) if small else block


def _sum(
    input: Block, axis: int | None = None, keep_dims: bool = False, dtype: Any = None
) -> Block:
    data, along = _reduction_axis(_summands(input, dtype), axis)
    return Block(data.sum(along, data.dtype, keepdims=keep_dims))


def _cumsum(input: Block, axis: int = 0, reverse: bool = False, dtype: Any = None) -> Block:
    data, along = _reduction_axis(_summands(input, dtype), axis)
    if reverse:
        return Block(np.flip(np.flip(data, along).cumsum(along, data.dtype), along))
    return Block(data.cumsum(along, data.dtype))


def _extreme(pick: Any) -> Callable[..., Any]:
    """Make `tl.max` or `tl.min` from the NumPy function that picks one of two values."""

    def extreme(
        input: Block,
        axis: int | None = None,
        return_indices: bool = False,
        return_indices_tie_break_left: bool = True,
        keep_dims: bool = False,
    ) -> Any:
        data, along = _reduction_axis(input, axis)
        require_constant_tail(data)
        data = data.astype(np.int32) if data.dtype.kind == "b" else data
        best = pick.reduce(data, along, keepdims=True)
        value = Block(best if keep_dims else best.squeeze(along))
        if not return_indices:
            return value
        return value, Block((data == best).argmax(along, keepdims=keep_dims).astype(np.int32))

    return extreme


def _arg_extreme(extreme: Callable[..., Any]) -> Callable[..., Any]:
    """Make `tl.argmax` or `tl.argmin` from `tl.max` or `tl.min`."""

    def arg_extreme(
        input: Block, axis: int, tie_break_left: bool = True, keep_dims: bool = False
    ) -> Any:
        return extreme(input, axis, True, keep_dims=keep_dims)[1]

    return arg_extreme


def _elementwise(function: Callable[[Array], Any]) -> Callable[..., Block]:
    return lambda x: Block(function(array_of(x)))


def _pairwise(function: Callable[[Array, Array], Any]) -> Callable[..., Block]:
    return lambda x, y: Block(function(*operands(x, y)))


def _builtin(plain: Callable[..., Any], pairwise: Callable[..., Block]) -> Callable[..., Any]:
    """Make a `max` or `min` that works lane by lane if any argument is a block."""
    return lambda *args: reduce(pairwise, args) if Block in map(type, args) else plain(*args)


def _broadcast_to(input: Block, *shape: Any) -> Block:
    return Block(np.broadcast_arrays(*aligned(input.data, np.empty((1, *sizes_of(shape)))))[0])


def _interleave(a: Block, b: Block) -> Block:
    *front, last = a.shape
    pairs = np.stack(np.broadcast_arrays(*operands(a, b)), axis=-1)
    return Block(pairs.reshape(len(pairs), *front, 2 * last))


def _split(a: Block) -> tuple[Block, Block]:
    first, second = np.moveaxis(a.reshape(a.shape).data, -1, 0)
    return Block(first), Block(second)


def _dot(a: Block, b: Block, acc: Any = None, **hints: Any) -> Any:
    product = Block(a.data.astype(FLOAT) @ b.data.astype(FLOAT))
    return product if acc is None else acc + product


def _randint4x(seed: Any, offset: Any, n_rounds: int = 10) -> tuple[Block, ...]:
    """Compute Philox 4x32, with the counter and the key laid out as Triton lays them out."""
    key, counter = aligned(array_of(seed).astype(np.uint64), array_of(offset))
    wide = counter.astype(np.uint64)
    k0, k1, zero = key & _LOW_32_BITS, key >> 32, wide & 0
    c0, c1, c2, c3 = wide & _LOW_32_BITS, wide >> 32 if counter.itemsize > 4 else zero, zero, zero
    for _ in range(n_rounds):
        a, b = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = (
            (b >> 32) ^ c1 ^ k0,
            b & _LOW_32_BITS,
            (a >> 32) ^ c3 ^ k1,
            a & _LOW_32_BITS,
        )
        k0, k1 = (k0 + 0x9E3779B9) & _LOW_32_BITS, (k1 + 0xBB67AE85) & _LOW_32_BITS
    return tuple(Block(word.astype(np.uint32)) for word in (c0, c1, c2, c3))


def _rand(seed: Any, offset: Any, n_rounds: int = 10) -> Block:
    bits = _randint4x(seed, offset, n_rounds)[0].data.view(np.int32)
    return Block(np.where(bits < 0, ~bits, bits).astype(FLOAT) * FLOAT.type(4.6566127342e-10))


def _static_assert(cond: Any, msg: str = "") -> None:
    if not cond:
        raise AssertionError(msg)


def _identity(value: Any = None, *rest: Any, **hints: Any) -> Any:
    """Return the first argument. This implements compiler hints, which have no effect here."""
    return value


_max, _min = _extreme(np.fmax), _extreme(np.fmin)
_maximum, _minimum = _pairwise(np.fmax), _pairwise(np.fmin)
_MATH = {
    **{
        name: _elementwise(getattr(np, name))
        for name in "abs ceil cos exp exp2 floor isnan log log1p log2 sin sqrt tanh".split()  # noqa: SIM905
    },
    "rsqrt": _elementwise(lambda x: 1 / np.sqrt(x)),
    "sigmoid": _elementwise(lambda x: 1 / (1 + np.exp(-x))),
    "div_rn": _pairwise(np.divide),
}
#: Replaces `triton.language.extra.libdevice` and `tl.math`.
MATH = SimpleNamespace(**_MATH)
#: Replaces the Python builtins that Triton gives another meaning.
BUILTINS = {
    "range": _range,
    "max": _builtin(builtins.max, _maximum),
    "min": _builtin(builtins.min, _minimum),
}
LANGUAGE = SimpleNamespace(
    **{name: kind for name, kind in vars(tl).items() if isinstance(kind, tl.dtype)},
    **_MATH,
    **dict.fromkeys(
        ("assume", "constexpr", "debug_barrier", "max_contiguous", "multiple_of"), _identity
    ),
    math=MATH,
    pointer_type=tl.pointer_type,
    program_id=lambda axis: Block(running.ids[axis]),
    num_programs=lambda axis: as_scalar(running.grid[axis]),
    range=_range,
    static_range=range,
    static_assert=_static_assert,
    load=load,
    store=store,
    atomic_add=atomic(operator.add),
    atomic_or=atomic(operator.or_),
    atomic_max=atomic(builtins.max),
    atomic_min=atomic(builtins.min),
    arange=_arange,
    full=_full,
    zeros=lambda shape, dtype: _full(shape, 0, dtype),
    zeros_like=_elementwise(np.zeros_like),
    cast=lambda input, dtype, **how: as_scalar(input).to(dtype, **how),
    where=_where,
    maximum=_maximum,
    minimum=_minimum,
    clamp=lambda x, min, max: _minimum(_maximum(x, min), max),
    cdiv=lambda x, div: (x + div - 1) // div,
    add=lambda x, y, **hints: as_scalar(x) + y,
    mul=lambda x, y, **hints: as_scalar(x) * y,
    sum=_sum,
    cumsum=_cumsum,
    max=_max,
    min=_min,
    argmax=_arg_extreme(_max),
    argmin=_arg_extreme(_min),
    reshape=Block.reshape,
    broadcast_to=_broadcast_to,
    interleave=_interleave,
    trans=Block.trans,
    split=_split,
    extra=SimpleNamespace(
        libdevice=MATH, cuda=SimpleNamespace(gdc_wait=_identity, gdc_launch_dependents=_identity)
    ),
    dot=_dot,
    rand=_rand,
    randint=lambda *args: _randint4x(*args)[0],
    randint4x=_randint4x,
)
