"""Takes over the launches of Triton's interpreter, and hands back the kernels that fail here."""

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np
from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import InterpretedFunction

from mtpcheck._internal.worker.kernels.triton.language import as_scalar
from mtpcheck._internal.worker.kernels.triton.memory import StrayStoreError
from mtpcheck._internal.worker.kernels.triton.programs import Array, running
from mtpcheck._internal.worker.kernels.triton.rewrite import constant, rewritten
from mtpcheck._internal.worker.kernels.triton.values import Diverged, TooNarrow, pointer_into

_FEWEST_LANES, _MOST_LANES = 16, 2**20
_MANY_PROGRAMS = 16

#: Triton's own interpreter, which runs one program after another.
run_in_triton_interpreter: Callable[..., Any] = InterpretedFunction.run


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
        # How many lanes were enough last time, by whether there are many programs. Extra lanes cost
        # most in a large launch, so a small launch must not widen the blocks of a large one.
        self._lanes = {False: _FEWEST_LANES, True: _FEWEST_LANES}
        #: Whether the kernel has failed here, and runs in Triton's interpreter from then on.
        self.needs_triton_interpreter = False

    def launch(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], grid: Any) -> None:
        """Run the kernel. Afterwards, even after an error, `running.undo()` reverts its stores."""
        running.stores.clear()
        arguments = self._defaults | dict(zip(self._names[: len(args)], args, strict=True))
        arguments |= {name: value for name, value in kwargs.items() if name in self._names}
        sizes = tuple(map(int, grid(arguments) if callable(grid) else grid))
        running.grid = sizes + (1,) * (3 - len(sizes))
        values = {
            name: constant(value) if name in self._constants else _argument(value)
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
            except (TooNarrow, ValueError):
                # A ValueError may mean that a narrowed block did not broadcast with a whole one.
                if running.lanes >= _MOST_LANES:
                    raise
                running.undo(earlier_stores)
                self._lanes[is_large] *= 4
                waiting.append(running.ids)


@lru_cache(maxsize=1024)
def _program_ids(grid: tuple[int, ...]) -> Array:
    return np.indices(grid, np.int32).reshape(3, -1)


def _argument(value: Any) -> Any:
    """Convert an argument that is not a `constexpr` to a value of the kernel."""
    if type(value) is int:
        return as_scalar(value)
    if hasattr(value, "data_ptr"):
        return pointer_into(value)
    if isinstance(value, tuple):
        return tuple(map(_argument, value))
    return as_scalar(value.item() if isinstance(value, np.generic) else constant(value))


kernel_of = cache(Kernel)


def _run(self: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
    """Replace `InterpretedFunction.run`."""
    kernel = kernel_of(self.fn)
    if not (warmup or kernel.needs_triton_interpreter):
        try:
            return kernel.launch(args, kwargs, grid)
        except StrayStoreError as error:
            raise _trim_traceback(error, self.fn) from None
        except Exception as error:
            running.undo()
            kernel.needs_triton_interpreter = True
            print(f"{self.fn.__name__} is left to Triton's interpreter: {error!r}", file=sys.stderr)
    run_in_triton_interpreter(self, *args, grid=grid, warmup=warmup, **kwargs)
    return None


def _trim_traceback(error: Exception, function: Any) -> Exception:
    """End the traceback at the kernel's own line, as the kernel or its caller is at fault."""
    entry, last = error.__traceback__, None
    while entry:
        if entry.tb_frame.f_code.co_filename == function.__code__.co_filename:
            last = entry
        entry = entry.tb_next
    if last:
        last.tb_next = None
    return error


def install(wrap: Callable[[Callable[..., None]], Callable[..., None]]) -> None:
    """Take over all launches. `wrap` lets the caller see each one, as a CUDA graph must."""
    InterpretedFunction.run = wrap(_run)
    # With equal times, the autotuner takes the first configuration that it has not pruned.
    Autotuner._bench = lambda *args, **kwargs: [0.0, 0.0, 0.0]
