"""Corrects Triton's own interpreter where it departs from compiled code.

- A loop counts in Python's integers, which neither overflow nor divide towards zero.
- A comparison's result keeps the type of its operands when it is broadcast, and that of `>>` can
  change its sign.
- `~` on an unsigned integer, and a sum that overflows, raise an exception.
- An alias such as `exp = tl.exp` is not interpreted.
- `tl.argmax` and `tl.argmin` take NaN for an infinity, and fail if there is nothing else.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FunctionType
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from mtpcheck._internal.worker.kernels.triton.reductions import extreme_and_index

_ABSENT = object()


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Give a class or a module another attribute for a while."""
    original = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if original is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, original)


def _typed_range(start: Any, end: Any = None, step: Any = 1, **hints: Any) -> Iterator[Any]:
    bounds = (0, start, step) if end is None else (start, end, step)
    to_tensor = interpreter.interpreter_semantic.to_tensor
    zero = sum(to_tensor(bound) * 0 for bound in bounds)
    return (to_tensor(number) + zero for number in range(*bounds))


def _late_bound(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: getattr(tl, name)(*args, **kwargs)


def _globals(function: Any) -> Iterator[tuple[Any, str, Any]]:
    """Yield the module, name and replacement of the globals of a kernel and of its callees."""
    module = inspect.getmodule(function)
    for name in function.__code__.co_names:
        value = function.__globals__.get(name)
        if name == "range" and value is None:
            yield module, name, _typed_range
        elif isinstance(value, interpreter.InterpretedFunction) and value.fn is not function:
            yield from _globals(value.fn)
        elif isinstance(value, FunctionType):
            own_name = value.__name__
            if value is getattr(tl, own_name, None):
                yield module, name, _late_bound(own_name)


def _methods() -> Iterator[tuple[Any, str, Any]]:
    """Yield the owner, name and replacement of the interpreter's own functions."""
    builder, reductions = interpreter.InterpreterBuilder, interpreter.ReduceOps
    binary_op, patch_language = builder.binary_op, interpreter._patch_lang
    min_max = reductions.min_max

    def typed_binary_op(self: Any, *args: Any) -> Any:
        result = binary_op(self, *args)
        if result.data.dtype == bool:
            return interpreter.TensorHandle(result.data, tl.int1)
        data = result.data.astype(interpreter._get_np_dtype(result.dtype), copy=False)
        return interpreter.TensorHandle(data, result.dtype)

    def all_ones(self: Any, kind: Any) -> Any:
        return interpreter.TensorHandle(~np.zeros(1, interpreter._get_np_dtype(kind)), kind.scalar)

    def wrapping_sum(self: Any, input: Any) -> Any:
        data = input.handle.data
        return self.to_tensor(data.sum(self.axis, data.dtype, keepdims=self.keep_dims), input.dtype)

    def min_max_with_nan(self: Any, input: Any, val_reduce_op: Any, idx_reduce_op: Any) -> Any:
        data = input.handle.data
        if idx_reduce_op is None or data.dtype.kind != "f" or not np.isnan(data).any():
            return min_max(self, input, val_reduce_op, idx_reduce_op)
        pick = np.fmax if idx_reduce_op in (np.argmax, np.nanargmax) else np.fmin
        best, index = extreme_and_index(pick, data, self.axis)
        if not self.keep_dims:
            best, index = best.squeeze(self.axis), index.squeeze(self.axis)
        return self.to_tensor(best, input.dtype), self.to_tensor(index, tl.int32)

    def patch_loops_too(function: Any) -> Any:
        scope = patch_language(function)
        tl.range = _typed_range
        return scope

    yield builder, "binary_op", typed_binary_op
    yield builder, "get_all_ones_value", all_ones
    yield reductions, "sum", wrapping_sum
    yield reductions, "min_max", min_max_with_nan
    yield interpreter, "_patch_lang", patch_loops_too


@contextmanager
def corrected(function: Any) -> Iterator[None]:
    """Apply the corrections for a launch of this kernel."""
    with ExitStack() as stack:
        for owner, name, value in [*_methods(), *_globals(function)]:
            stack.enter_context(replaced(owner, name, value))
        yield
