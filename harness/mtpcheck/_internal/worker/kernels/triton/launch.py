"""Takes over the launches of Triton's interpreter, and hands back the kernels that fail here."""

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import InterpreterError
from triton.runtime.interpreter import InterpretedFunction

from mtpcheck._internal.worker.kernels.triton import allocations, dtypes
from mtpcheck._internal.worker.kernels.triton.fallback import run_in_triton_interpreter
from mtpcheck._internal.worker.kernels.triton.faults import (
    MisalignedAddressError,
    NotInterpretedError,
    StrayStoreError,
    blaming_kernel,
    site_of,
)
from mtpcheck._internal.worker.kernels.triton.pointers import pointer_into
from mtpcheck._internal.worker.kernels.triton.programs import Array, Diverged, running
from mtpcheck._internal.worker.kernels.triton.rewrite import constant, rewritten
from mtpcheck._internal.worker.kernels.triton.tails import TooNarrow
from mtpcheck._internal.worker.kernels.triton.values import NUMBERS, Block, number_in

_FEWEST_LANES = 16
_MANY_PROGRAMS = 16


class Kernel:
    """A Triton function, with what earlier launches have shown about how to run it."""

    def __init__(self, function: Any) -> None:
        self._function = function
        parameters = inspect.signature(function).parameters
        self._names = list(parameters)
        self._defaults = {
            name: parameter.default
            for name, parameter in parameters.items()
            if parameter.default is not parameter.empty
        }
        self._constants = {
            name
            for name, parameter in parameters.items()
            if "constexpr" in str(parameter.annotation)
        }
        #: The types of the parameters that are annotated with one, as in `stride: tl.int64`.
        self._types = {
            name: dtypes.numpy_type(kind)
            for name, parameter in parameters.items()
            if isinstance(kind := _annotated_type(parameter.annotation), tl.dtype)
            and not kind.is_ptr()
        }
        # How many lanes were enough last time, by whether there are many programs. Extra lanes cost
        # most in a large launch, so a small launch must not widen the blocks of a large one.
        self._lanes = {False: _FEWEST_LANES, True: _FEWEST_LANES}

    def launch(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], grid: Any) -> None:
        """Run the kernel. Afterwards, even after an error, `running.undo()` reverts its stores."""
        running.stores.clear()
        arguments = self._defaults | dict(zip(self._names[: len(args)], args, strict=True))
        arguments |= {name: value for name, value in kwargs.items() if name in self._names}
        sizes = tuple(map(int, grid(arguments) if callable(grid) else grid))
        running.grid = sizes + (1,) * (3 - len(sizes))
        values = {
            name: constant(value)
            if name in self._constants
            else _argument(value, self._types.get(name))
            for name, value in arguments.items()
        }
        with np.errstate(all="ignore"):
            self._run(values, _program_ids(running.grid))

    def _run(self, values: Mapping[str, Any], program_ids: Array) -> None:
        """Run these programs together, and retry with smaller groups or more lanes as needed."""
        body = rewritten(self._function)
        waiting = [program_ids] if program_ids.size else []
        while waiting:
            running.ids, earlier_stores = waiting.pop(), len(running.stores)
            is_large = running.ids.shape[1] > _MANY_PROGRAMS
            running.lanes = self._lanes[is_large]
            try:
                body(**values)
            except Diverged as split:
                running.undo(earlier_stores)
                keys = reversed(dict.fromkeys(split.keys.tolist()))
                waiting += [running.ids[:, split.keys == key] for key in keys]
            except TooNarrow:
                running.undo(earlier_stores)
                self._lanes[is_large] *= 4
                waiting.append(running.ids)


@lru_cache(maxsize=1024)
def _program_ids(grid: tuple[int, ...]) -> Array:
    return np.indices(grid, np.int32).reshape(3, -1)


def _annotated_type(annotation: Any) -> Any:
    if isinstance(annotation, str):
        return getattr(tl, annotation.rpartition(".")[2], None)
    return annotation


@lru_cache(maxsize=4096, typed=True)
def _number_argument(value: float, dtype: dtypes.DType | None) -> Block:
    """Convert a number that a launch passes. Unlike a constant, it is never uint32 or float64."""
    if dtype is None:
        dtype = dtypes.FLOAT32 if type(value) is float else dtypes.type_of_number(value)
        dtype = dtypes.INT64 if dtype is dtypes.UINT32 else dtype
    return number_in(value, dtype)


def _argument(value: Any, dtype: dtypes.DType | None = None) -> Any:
    """Convert an argument that is not a `constexpr` to a value of the kernel."""
    if type(value) in NUMBERS:
        return _number_argument(value, dtype)
    if hasattr(value, "data_ptr"):
        return pointer_into(value)
    if isinstance(value, tuple):
        return tuple(map(_argument, value))
    value = constant(value)
    return _number_argument(value, dtype) if type(value) in NUMBERS else value


kernel_of = cache(Kernel)
#: The kernels that have failed here and then run in Triton's interpreter, for the log.
_left_to_triton: set[Any] = set()


def _run(self: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
    """Replace `InterpretedFunction.run`."""
    if warmup:
        return
    running.stores.clear()  # An error before the launch must not undo the stores of the last one.
    try:
        kernel_of(self.fn).launch(args, kwargs, grid)
    except (StrayStoreError, MisalignedAddressError) as error:
        raise blaming_kernel(error) from None
    except Exception as error:
        running.undo()
        _ask_triton(self, error, args, {**kwargs, "grid": grid, "warmup": False})


def _ask_triton(kernel: Any, error: Exception, args: Any, kwargs: Mapping[str, Any]) -> None:
    """Give a launch that has failed here to Triton's interpreter, and decide whose fault it is."""
    name, site = kernel.fn.__name__, site_of(error)
    is_unknown = isinstance(error, NotInterpretedError)
    reason = f"mtpcheck does not know {error}" if is_unknown else f"mtpcheck fails with {error!r}"
    reason += f" ({site})" if site else ""
    if any("bfloat16" in str(getattr(value, "dtype", "")) for value in (*args, *kwargs.values())):
        refusal = "Triton's interpreter computes wrongly with bfloat16"
        raise NotInterpretedError(f"{name}() cannot run: {reason}, and {refusal}") from error
    try:
        run_in_triton_interpreter(kernel, *args, **kwargs)
    except Exception as failure:
        cause: BaseException = failure
        while isinstance(cause, InterpreterError) and cause.__cause__:
            cause = cause.__cause__
        if isinstance(cause, StrayStoreError):
            raise blaming_kernel(cause) from None
        # A kernel is called invalid only if both interpreters refuse the same line.
        if isinstance(error, ValueError | NameError) and site and site == site_of(cause):
            raise blaming_kernel(error) from None
        refusal = f"Triton's interpreter fails with {cause!r}"
        raise NotInterpretedError(f"{name}() cannot run: {reason}, and {refusal}") from error
    if kernel.fn not in _left_to_triton:
        _left_to_triton.add(kernel.fn)
        print(f"{name} is left to Triton's interpreter: {reason}", file=sys.stderr)


def install(wrap: Callable[[Callable[..., None]], Callable[..., None]]) -> None:
    """Take over all launches. `wrap` lets the caller see each one, as a CUDA graph must."""
    allocations.watch()
    InterpretedFunction.run = wrap(_run)
    # With equal times, the autotuner takes the first configuration that it has not pruned.
    Autotuner._bench = lambda *args, **kwargs: [0.0, 0.0, 0.0]
