"""Functions in which threads meet: atomics, shuffles and votes in a warp, and sums over a block."""

import operator
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from mtpcheck._internal.worker.kernels.cuda import numbers
from mtpcheck._internal.worker.kernels.cuda.library.registry import BUILTINS, Builtin, builtin
from mtpcheck._internal.worker.kernels.cuda.memory import each_thread, unset_value
from mtpcheck._internal.worker.kernels.cuda.numbers import DTYPES, Array, Value
from mtpcheck._internal.worker.kernels.cuda.threads import Frame, Grid

_WARP = 32
_ATOMICS: dict[str, Callable[..., Any]] = {
    "atomicSub": lambda old, value: old - value,
    "atomicMin": min,
    "atomicMax": max,
    "atomicAnd": lambda old, value: old & value,
    "atomicOr": lambda old, value: old | value,
    "atomicXor": lambda old, value: old ^ value,
    "atomicInc": lambda old, limit: 0 if old >= limit else old + 1,
    "atomicDec": lambda old, limit: limit if old == 0 or old > limit else old - 1,
    "atomicExch": lambda old, value: value,
    "atomicCAS": lambda old, expected, value: value if old == expected else old,
}
#: For each shuffle, the lane of the warp to read. A thread's group of lanes begins at `first`.
_SOURCE_LANES: dict[str, Callable[..., Any]] = {
    "__shfl_sync": lambda lane, operand, first, width: first + operand % width,
    "__shfl_up_sync": lambda lane, by, first, width: np.where(lane - by < first, lane, lane - by),
    "__shfl_down_sync": lambda lane, by, first, width: lane + by,
    "__shfl_xor_sync": lambda lane, bits, first, width: lane ^ bits,
}


def _for_each(value: Value, frame: Frame, name: str) -> Any:
    return value if type(value) is Array else np.full(len(frame.threads), value, DTYPES[name])


def _result(values: Any) -> Value:
    return values if len(values) > 1 else values.item()


def _atomic(combine: Any, call: Builtin, frame: Frame, address: Value, *operands: Value) -> Value:
    """Threads take their turns in the order of their numbers."""
    memory, name = call.machine.memory, call.result
    load, store, normalise = memory.loader(name), memory.storer(name), numbers.normaliser(name)
    addresses = _for_each(address, frame, "ptr")
    current = dict(each_thread(addresses, load(addresses, 0)))
    olds = []
    for target, *values in each_thread(addresses, *operands):
        olds.append(old := current[target])
        current[target] = normalise(combine(old, *values))
    store(np.array(list(current)), 0, np.array(list(current.values()), DTYPES[name]))
    return _result(np.array(olds, DTYPES[name]))


def _shuffle(
    source_lane: Any,
    call: Builtin,
    frame: Frame,
    mask: Value,
    value: Value,
    operand: Value,
    width: Value,
) -> Value:
    """A lane after the group gives a thread its own value, and an idle one gives garbage."""
    grid, threads = frame.grid, frame.threads
    values = _for_each(value, frame, call.result)
    if Array not in (type(operand), type(width)) and _are_whole_warps(grid, threads):
        lanes = _sources_in_a_warp(source_lane, operand, width)
        return _result(values.reshape(-1, _WARP).take(lanes, axis=1).ravel())
    positions, is_missing = _sources(source_lane, grid, threads, operand, width)
    result = values[positions]
    if is_missing is not None:
        call.machine.suspect("a lane that is not running")
        result[is_missing] = unset_value(call.result, call.machine.memory.filler)
    return _result(result)


def _sources(
    source_lane: Any, grid: Grid, threads: Any, operand: Value, width: Value
) -> tuple[Any, Any]:
    """Return the position that each thread reads, and a mask of the idle ones, if there are any."""
    size = grid.block_size
    lanes = threads % size % _WARP
    first = lanes - lanes % width
    wanted = source_lane(lanes, np.asarray(operand, np.int64) % _WARP, first, width)
    sources = threads + np.where(wanted < first + width, wanted - lanes, 0)
    positions = np.minimum(np.searchsorted(threads, sources), len(threads) - 1)
    is_missing = (threads[positions] != sources) | (sources // size != threads // size)
    return positions, is_missing if is_missing.any() else None


def _are_whole_warps(grid: Grid, threads: Any) -> bool:
    if grid.block_size % _WARP or len(threads) % _WARP:
        return False
    firsts, lasts = threads[::_WARP], threads[_WARP - 1 :: _WARP]
    return len(threads) == grid.size or not (firsts % _WARP | lasts - firsts - (_WARP - 1)).any()


@lru_cache(maxsize=256)
def _sources_in_a_warp(source_lane: Any, operand: int, width: int) -> Any:
    warp = Grid((1, 1, 1), (_WARP, 1, 1))
    return _sources(source_lane, warp, warp.threads, operand, width)[0]


BUILTINS.update({name: partial(_atomic, combine) for name, combine in _ATOMICS.items()})
BUILTINS.update({name: partial(_shuffle, lane) for name, lane in _SOURCE_LANES.items()})


def _groups(numbers: Any) -> tuple[Any, Any]:
    """Return where each run of equal numbers starts, and its length."""
    if numbers.item(0) == numbers.item(-1):
        return np.zeros(1, np.int64), len(numbers)
    starts = np.flatnonzero(np.diff(numbers, prepend=-1))
    return starts, np.diff(starts, append=len(numbers))


@builtin("atomicAdd")
def atomic_add(call: Builtin, frame: Frame, address: Value, value: Value) -> Value:
    """Integers are summed all at once, as kernels count tokens this way in every step."""
    memory, name = call.machine.memory, call.result
    if name in numbers.FLOATS or type(address) is not Array:
        return _atomic(operator.add, call, frame, address, value)
    order = address.argsort(kind="stable")
    addresses, values = address[order], _for_each(value, frame, name)[order]
    starts, lengths = _groups(addresses)
    before = values.cumsum(dtype=values.dtype) - values
    olds = memory.loader(name)(addresses, 0) + (before - np.repeat(before[starts], lengths))
    memory.storer(name)(addresses, 0, olds + values)  # The last write to an address wins.
    result = np.empty_like(olds)
    result[order] = olds
    return _result(result)


@builtin("__ballot_sync")
def ballot(call: Builtin, frame: Frame, mask: Value, vote: Value) -> Value:
    lanes = frame.threads % frame.grid.block_size % _WARP
    starts, lengths = _groups(frame.threads - lanes)
    bits = _for_each(vote != 0, frame, "bool").astype(np.int64) << lanes
    return _result((np.repeat(np.add.reduceat(bits, starts), lengths) & mask).astype(np.uint32))


def _reduce(ufunc: Any, call: Builtin, frame: Frame, value: Value) -> Value:
    starts, lengths = _groups(frame.grid.block_numbers[frame.threads])
    values = _for_each(value, frame, call.result)
    totals = ufunc.reduceat(values, starts)
    if values.dtype.kind == "f":  # CUB compares, so it keeps a NaN only from the first thread.
        totals = np.where(np.isnan(values[starts]), values[starts], totals)
    totals = numbers.normaliser(call.result)(totals) if call.result != "bool" else totals > 0
    return totals.item() if len(starts) == 1 else np.repeat(totals, lengths)


BUILTINS["__block_sum"] = partial(_reduce, np.add)
BUILTINS["__block_max"] = partial(_reduce, np.fmax)
BUILTINS["__block_min"] = partial(_reduce, np.fmin)


@builtin("__block_running_sum")
def running_sum(call: Builtin, frame: Frame, value: Value) -> Value:
    starts, _ = _groups(frame.grid.block_numbers[frame.threads])
    blocks = np.split(_for_each(value, frame, call.result), starts[1:])
    return _result(numbers.normaliser(call.result)(np.concatenate(list(map(np.cumsum, blocks)))))
