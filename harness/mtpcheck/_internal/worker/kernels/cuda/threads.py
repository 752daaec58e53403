"""Threads in lockstep: which of them are running, and what a variable holds for each.

The running threads are a sorted array of their numbers in the grid. A branch makes smaller arrays,
and when its two sides meet again the earlier array is taken up again. So a variable can tell by
identity whether its value already lines up with the running threads.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from math import prod
from typing import Any, TypeAlias

import numpy as np

from mtpcheck._internal.worker.kernels.cuda.numbers import Array, Value, count_true

Threads: TypeAlias = Any
Dim3 = tuple[int, int, int]


class Grid:
    """The threads of a launch, numbered block by block."""

    def __init__(self, blocks: Dim3, block: Dim3) -> None:
        self._shapes = {"gridDim": blocks, "blockDim": block}
        self.block_count, self.block_size = prod(blocks), prod(block)
        self.size = self.block_count * self.block_size
        self.threads = np.arange(self.size)
        self._coordinates: dict[tuple[str, int], Value] = {}

    @cached_property
    def block_numbers(self) -> Threads:
        return self.threads // self.block_size

    def coordinate(self, name: str, axis: int, threads: Threads) -> Value:
        """Return a value such as `threadIdx.x` for the running threads."""
        if (name, axis) not in self._coordinates:
            self._coordinates[name, axis] = self._compute(name, axis)
        return select(self._coordinates[name, axis], threads)

    def _compute(self, name: str, axis: int) -> Value:
        if name in self._shapes:
            return self._shapes[name][axis]
        is_block = name == "blockIdx"
        shape = self._shapes["gridDim" if is_block else "blockDim"]
        if shape[axis] == 1:
            return 0
        numbers = self.block_numbers if is_block else self.threads % self.block_size
        return (numbers // prod(shape[:axis]) % shape[axis]).astype(np.uint32)


grid_of = lru_cache(maxsize=128)(Grid)
HOST = Grid((1, 1, 1), (1, 1, 1))


def select(values: Value, threads: Threads) -> Value:
    """Pick the running threads' values out of the whole grid's. One thread gets a number."""
    if type(values) is not Array or len(threads) == len(values):
        return values
    return values.item(threads.item(0)) if len(threads) == 1 else values[threads]


class Frame:
    """One call of a function."""

    __slots__ = ("broken", "continued", "grid", "returned", "threads", "variables")

    def __init__(self, grid: Grid, threads: Threads, variables: list[Any]) -> None:
        self.grid, self.variables = grid, variables
        #: The running threads, or None once all have left by `break`, `continue` or `return`.
        self.threads = threads
        self.broken: list[Threads] = []
        self.continued: list[Threads] = []
        self.returned: list[tuple[Threads, Value]] = []


#: A piece of lowered code that is ready to run.
Code = Callable[[Frame], Value]


class Variable:
    """A scalar variable. `value` is for `threads`, or for all threads if that is None.

    `rest` has an element for each thread of the grid, and is made only when threads need it.
    """

    __slots__ = ("is_borrowed", "is_newer", "owners", "rest", "threads", "value")

    #: Whether `rest` is an array that others hold too, so that it must be copied before a write.
    is_borrowed: bool

    def __init__(self, value: Value, threads: Threads) -> None:
        self.value, self.owners = value, threads
        self.threads = threads if type(value) is Array else None
        self.rest: Any = None
        #: Whether `value` has not been written to `rest` yet.
        self.is_newer = True

    def realign(self, frame: Frame, dtype: np.dtype[Any]) -> Value:
        """Return the value for the running threads, when it was last used by others."""
        if self.is_newer:
            self._spill(frame.grid, dtype)
        threads = self.threads = frame.threads
        self.value = self.rest.item(threads.item(0)) if len(threads) == 1 else self.rest[threads]
        return self.value

    def assign_some(self, frame: Frame, dtype: np.dtype[Any], value: Value) -> None:
        """Assign in the running threads, and keep the value of the others."""
        if self.threads is not frame.threads and self.is_newer:
            self._spill(frame.grid, dtype)
        self.value, self.threads, self.is_newer = value, frame.threads, True

    def _spill(self, grid: Grid, dtype: np.dtype[Any]) -> None:
        self.is_newer, is_whole = False, self.threads is None or len(self.threads) == grid.size
        if is_whole and type(self.value) is Array:
            self.rest, self.is_borrowed = self.value, True
            return
        if self.rest is None:
            self.rest = np.empty(grid.size, dtype)
        elif self.is_borrowed:
            self.rest = self.rest.copy()
        self.rest[... if is_whole else self.threads], self.is_borrowed = self.value, False


def split(threads: Threads, condition: Value) -> tuple[Threads | None, Threads | None]:
    """Return the threads for which a condition holds, and the others."""
    chosen = threads_where(threads, condition)
    if chosen is None:
        return None, threads
    return chosen, None if chosen is threads else threads[~condition]


def threads_where(threads: Threads, condition: Value) -> Threads | None:
    """Return the threads for which a condition holds. If that is all of them, it is `threads`."""
    if type(condition) is not Array:
        return threads if condition else None
    count = count_true(condition)
    if count == len(threads):
        return threads
    return threads[condition] if count else None


def joined(groups: Sequence[Threads | None], earlier: Threads) -> Threads | None:
    """Bring groups of threads together again. They are all among the `earlier` threads."""
    present = [group for group in groups if group is not None]
    if len(present) < 2:
        return present[0] if present else None
    if sum(map(len, present)) == len(earlier):
        return earlier
    threads = np.concatenate(present)
    threads.sort(kind="stable")
    return threads
