"""Runs a kernel in Triton's own interpreter, with the bounds checks that it lacks."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from mtpcheck._internal.worker.kernels.triton import allocations
from mtpcheck._internal.worker.kernels.triton.corrections import corrected, replaced
from mtpcheck._internal.worker.kernels.triton.faults import StrayStoreError, report_stray_load
from mtpcheck._internal.worker.kernels.triton.memory import NO_TENSOR
from mtpcheck._internal.worker.kernels.triton.programs import Array

_run: Callable[..., Any] = interpreter.InterpretedFunction.run


def _strays(pointers: Any, mask: Any) -> Array:
    size = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
    inside = allocations.is_allocated(pointers.data.astype(np.int64), size)
    return ~inside if mask is None else np.asarray(mask.data, bool) & ~inside


def _check_write(pointers: Any, mask: Any) -> None:
    if _strays(pointers, mask).any():
        raise StrayStoreError(f"it writes {NO_TENSOR}")


def _checked_accesses() -> dict[str, Callable[..., Any]]:
    """Return replacements for the methods with which Triton's interpreter touches memory."""
    builder = interpreter.InterpreterBuilder
    load, store = builder.create_masked_load, builder.create_masked_store
    update, swap = builder.create_atomic_rmw, builder.create_atomic_cas

    def checked_load(self: Any, pointers: Any, mask: Any, *args: Any, **kwargs: Any) -> Any:
        if (strays := _strays(pointers, mask)).any():
            report_stray_load(f"reads {NO_TENSOR}")
            mask = interpreter.TensorHandle(np.asarray(mask.data, bool) & ~strays, tl.int1)
        return load(self, pointers, mask, *args, **kwargs)

    def checked_store(self: Any, pointers: Any, value: Any, mask: Any, *args: Any) -> Any:
        _check_write(pointers, mask)
        return store(self, pointers, value, mask, *args)

    def checked_update(self: Any, how: Any, pointers: Any, val: Any, mask: Any, *args: Any) -> Any:
        _check_write(pointers, mask)
        return update(self, how, pointers, val, mask, *args)

    def checked_swap(self: Any, pointers: Any, *args: Any) -> Any:
        _check_write(pointers, None)
        return swap(self, pointers, *args)

    return {
        "create_masked_load": checked_load,
        "create_masked_store": checked_store,
        "create_atomic_rmw": checked_update,
        "create_atomic_cas": checked_swap,
    }


def run_in_triton_interpreter(kernel: Any, *args: Any, grid: Any, **kwargs: Any) -> None:
    """Launch a kernel as `InterpretedFunction.run` does, one program after another."""
    allocations.watch()
    if callable(grid):  # This is plain Python, which must not see the corrections.
        known = {name: value for name, value in kwargs.items() if name in kernel.arg_names}
        grid = grid(inspect.getcallargs(kernel.fn, *args, **known))
    with corrected(kernel.fn), ExitStack() as stack:
        for name, method in _checked_accesses().items():
            stack.enter_context(replaced(interpreter.InterpreterBuilder, name, method))
        _run(kernel, *args, grid=grid, **kwargs)
