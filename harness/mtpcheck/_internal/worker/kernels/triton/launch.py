"""Takes over the launches of Triton's interpreter, and hands back those that it cannot run."""

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np
from triton.runtime.interpreter import InterpretedFunction

from mtpcheck._internal.worker.kernels.triton.language import assigned
from mtpcheck._internal.worker.kernels.triton.memory import StrayStoreError, pointer_into
from mtpcheck._internal.worker.kernels.triton.programs import Array, running
from mtpcheck._internal.worker.kernels.triton.rewrite import constant, rewritten
from mtpcheck._internal.worker.kernels.triton.values import Diverged, TooNarrow

_FEWEST_LANES, _MOST_LANES = 16, 2**20
_MANY_PROGRAMS = 16

one_by_one: Callable[..., Any] = InterpretedFunction.run


class Kernel:
    def __init__(self, function: Any) -> None:
        self._function = function
        parameters = inspect.signature(function).parameters
        self._names = list(parameters)
        self._defaults = {n: p.default for n, p in parameters.items() if p.default is not p.empty}
        self._constants = {n for n, p in parameters.items() if "constexpr" in str(p.annotation)}
        # How many lanes were enough last time. Many programs, for which it counts, keep their own.
        self._lanes = {False: _FEWEST_LANES, True: _FEWEST_LANES}
        self.is_foreign = False

    def launch(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], grid: Any) -> None:
        """Afterwards, whether it raises or not, `running.undo()` takes its stores back."""
        running.stores.clear()
        given = self._defaults | dict(zip(self._names[: len(args)], args, strict=True))
        given |= {name: value for name, value in kwargs.items() if name in self._names}
        sizes = tuple(map(int, grid(given) if callable(grid) else grid))
        running.grid = sizes + (1,) * (3 - len(sizes))
        values = {
            name: constant(value) if name in self._constants else _argument(value)
            for name, value in given.items()
        }
        with np.errstate(all="ignore"):
            self._run(values, _program_ids(running.grid))

    def _run(self, values: Mapping[str, Any], every: Array) -> None:
        body = rewritten(self._function)
        waiting = [every] if every.size else []
        while waiting:
            running.ids, kept = waiting.pop(), len(running.stores)
            large = running.ids.shape[1] > _MANY_PROGRAMS
            running.lanes = self._lanes[large]
            try:
                body(**values)
            except Diverged as split:
                running.undo(kept)
                keys = reversed(dict.fromkeys(split.keys.tolist()))
                waiting += [running.ids[:, split.keys == key] for key in keys]
            except (TooNarrow, ValueError):  # a narrowed block has met a whole one, perhaps
                if running.lanes >= _MOST_LANES:
                    raise
                running.undo(kept)
                self._lanes[large] *= 4
                waiting.append(running.ids)


@lru_cache(maxsize=1024)
def _program_ids(grid: tuple[int, ...]) -> Array:
    return np.indices(grid, np.int32).reshape(3, -1)


def _argument(value: Any) -> Any:
    if type(value) is int:
        return assigned(value)
    if hasattr(value, "data_ptr"):
        return pointer_into(value)
    if isinstance(value, tuple):
        return tuple(map(_argument, value))
    return assigned(value.item() if isinstance(value, np.generic) else constant(value))


kernel_of = cache(Kernel)


def _run(self: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
    kernel = kernel_of(self.fn)
    if not (warmup or kernel.is_foreign):
        try:
            return kernel.launch(args, kwargs, grid)
        except StrayStoreError as error:
            raise _in_the_kernel(error, self.fn) from None
        except Exception as error:
            running.undo()
            kernel.is_foreign = True
            print(f"{self.fn.__name__} is left to Triton's interpreter: {error!r}", file=sys.stderr)
    one_by_one(self, *args, grid=grid, warmup=warmup, **kwargs)
    return None


def _in_the_kernel(error: Exception, function: Any) -> Exception:
    """End the traceback at the kernel's own line, as the fault is the kernel's or its caller's."""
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
