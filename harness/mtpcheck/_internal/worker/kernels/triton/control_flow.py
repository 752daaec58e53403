"""Python's syntax and builtins, with the meaning that they have in a kernel."""

import operator
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np

from mtpcheck._internal.worker.kernels.triton import arithmetic, dtypes
from mtpcheck._internal.worker.kernels.triton.dtypes import BOOL, INT64
from mtpcheck._internal.worker.kernels.triton.faults import InvalidKernelError
from mtpcheck._internal.worker.kernels.triton.values import Block, as_block, as_scalar


def logical_not(value: Any) -> Any:
    """Implement `not`, which works lane by lane on a block."""
    return ~value.astype(BOOL) if type(value) is Block else not value


def boolean_operation(is_and: bool, *parts: Callable[[], Any]) -> Any:
    """Implement `and` and `or`, which work lane by lane. Only a constant short-circuits them."""
    blocks, value = [], None
    for part in parts:
        if type(value := part()) is Block:
            blocks.append(value.astype(BOOL))
        elif bool(value) != is_and:
            return value
    return reduce(operator.and_ if is_and else operator.or_, blocks) if blocks else value


def conditional(test: Any, body: Callable[[], Any], orelse: Callable[[], Any]) -> Any:
    """Implement `a if test else b`, whose result is a constant only if the test is."""
    value = body() if test else orelse()
    return as_scalar(value) if type(test) is Block else value


def loop(start: Any, end: Any = None, step: Any = 1, *tuning: Any, **hints: Any) -> Iterator[Any]:
    """Implement `range` and `tl.range`. Programs diverge if their loops differ in length."""
    start, end = (0, start) if end is None else (start, end)
    if type(start) is type(end) is type(step) is int and 0 <= start <= end < 2**31 > step > 0:
        yield from map(as_block, range(start, end, step))  # a fast path for the usual case
        return
    bounds = [as_block(bound) for bound in (start, end, step)]
    dtype = reduce(dtypes.common_type, (bound.data.dtype for bound in bounds))
    if dtype.kind == "f" or any(bound.shape for bound in bounds):
        raise InvalidKernelError("the bounds of a loop must be scalar integers")
    counter, last, stride = (bound.astype(dtype) for bound in bounds)
    span = last.data.astype(INT64) - counter.data.astype(INT64)
    for _ in range(Block(np.maximum(-(-span // bounds[2].data.astype(INT64)), 0))):
        yield counter
        counter = counter + stride


def static_range(start: Any, end: Any = None, step: Any = 1) -> range:
    if Block in (type(start), type(end), type(step)):
        raise InvalidKernelError("the bounds of static_range must be constexpr integers")
    return range(0, start, step) if end is None else range(start, end, step)


def static_assert(cond: Any, msg: str = "") -> None:
    if not cond:
        raise InvalidKernelError(f"a static assertion fails: {msg}".removesuffix(": "))


def _builtin(plain: Callable[..., Any], pairwise: Callable[..., Block]) -> Callable[..., Any]:
    """Make a `max` or `min` that works lane by lane if any argument is a block."""
    return lambda *args: reduce(pairwise, args) if Block in map(type, args) else plain(*args)


#: Replaces the Python builtins that Triton gives another meaning.
BUILTINS = {
    "range": loop,
    "max": _builtin(max, arithmetic.maximum),
    "min": _builtin(min, arithmetic.minimum),
}
