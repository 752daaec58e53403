"""Pointers into torch's storage, and loads and stores that can be undone."""

import ctypes
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import triton.language as tl

from mtpcheck._internal.worker.kernels.triton.programs import Array, running
from mtpcheck._internal.worker.kernels.triton.values import (
    TRITON_TYPES,
    Block,
    TooNarrow,
    aligned,
    array_of,
    from_bfloat16,
    is_narrowed,
    numpy_type,
    same_tail,
    to_bfloat16,
)

_INT64 = np.dtype(np.int64)
_UNKNOWN_SIZE = 2**32  # of what lies behind an address that a kernel has read from a table


class StrayStoreError(IndexError):
    """A kernel writes outside the memory of the tensor that it points into."""


class Pointer:
    __slots__ = ("element", "index", "memory")

    def __init__(self, memory: Array, element: Any, index: Array) -> None:
        self.memory, self.element, self.index = memory, element, index

    @property
    def dtype(self) -> Any:
        return tl.pointer_type(self.element)

    type = dtype

    def __add__(self, offset: Any) -> "Pointer":
        index, step = self.index, array_of(offset)
        if index.ndim != step.ndim:
            index, step = aligned(index, step)
        if step.dtype is not _INT64:
            step = step.astype(_INT64)
        return Pointer(self.memory, self.element, index + step)

    __radd__ = __add__

    def __sub__(self, offset: Any) -> "Pointer":
        return self + Block(-array_of(offset).astype(np.int64))

    def __getitem__(self, index: Any) -> "Pointer":
        return Pointer(self.memory, self.element, Block(self.index)[index].data)


@lru_cache(maxsize=4096)
def _view(address: int, size: int, dtype: np.dtype[Any]) -> Array:
    memory = memoryview((ctypes.c_char * size).from_address(address))
    return np.frombuffer(memory, dtype, size // dtype.itemsize)


@lru_cache(maxsize=64)
def _types(dtype: Any) -> tuple[np.dtype[Any], Any]:
    name = str(dtype).removeprefix("torch.")
    if name == "bfloat16":
        return np.dtype(np.uint16), tl.bfloat16
    return np.dtype(name), TRITON_TYPES[np.dtype(name)]


@lru_cache(maxsize=1024)
def _index_of(offset: int) -> Array:
    return np.array([offset])


def pointer_into(tensor: Any) -> Pointer:
    storage, (stored, element) = tensor.untyped_storage(), _types(tensor.dtype)
    size = storage.nbytes()
    memory = _view(storage.data_ptr(), size, stored) if size else np.zeros(0, stored)
    return Pointer(memory, element, _index_of(tensor.storage_offset()))


def pointer_at(address: int, element: Any) -> Pointer:
    stored = np.dtype(np.uint16) if element is tl.bfloat16 else numpy_type(element)
    return Pointer(_view(address, _UNKNOWN_SIZE, stored), element, np.zeros(1, np.int64))


def _active(pointer: Pointer, mask: Any) -> tuple[Array, Array | None]:
    if mask is None:
        if is_narrowed(pointer.index):
            raise TooNarrow
        return pointer.index, None
    index, on = pointer.index, array_of(mask)
    if index.ndim != on.ndim:
        index, on = aligned(index, on)
    if (is_narrowed(index) or is_narrowed(on)) and np.count_nonzero(on[:, -2:]):
        raise TooNarrow
    return index, on


def _check_left_out_loads(index: Array, on: Array | None) -> None:
    """The lanes that a narrowed block leaves out must load nothing, or all load the same place."""
    if on is None or np.count_nonzero(on[:, -2:]):
        same_tail(index)
        if on is not None:
            same_tail(on)


def load(pointer: Pointer, mask: Any = None, other: Any = None, **hints: Any) -> Block:
    """A load past a tensor's memory gives some value, as it does on a GPU."""
    index, on = pointer.index, None if mask is None else array_of(mask)
    if on is not None and index.ndim != on.ndim:
        index, on = aligned(index, on)
    if is_narrowed(index) or (on is not None and is_narrowed(on)):
        _check_left_out_loads(index, on)
    memory = pointer.memory if len(pointer.memory) else np.zeros(1, pointer.memory.dtype)
    values = memory.take(index if on is None else index * on, mode="clip")
    if pointer.element is tl.bfloat16:
        values = from_bfloat16(values)
    if on is None:
        return Block(values)
    values, rest = aligned(values, array_of(0 if other is None else other).astype(values.dtype))
    return Block(np.where(on, values, rest))


def _writes(pointer: Pointer, value: Any, mask: Any) -> tuple[Array, Array, Array | None]:
    """The places that are written, the value for each, and the mask that chose them."""
    index, on = _active(pointer, mask)
    values = array_of(value)
    if pointer.element is tl.bfloat16:
        values = to_bfloat16(values)
    if index.ndim != values.ndim:
        index, values = aligned(index, values)
    if on is not None:
        if not index.shape == values.shape == on.shape:
            index, values, on = np.broadcast_arrays(index, values, aligned(index, on)[1])
        index, values = index[on], values[on]
    elif index.shape != values.shape:
        index, values = np.broadcast_arrays(index, values)
    try:
        if index.size and index.min() < 0:
            raise IndexError
        running.stores.append((pointer.memory, index, pointer.memory[index]))
    except IndexError:
        stray = index.min() if index.min() < 0 else index.max()
        message = f"it writes element {stray} of a tensor that has {len(pointer.memory)}"
        raise StrayStoreError(message) from None
    return index, values, on


def store(pointer: Pointer, value: Any, mask: Any = None, **hints: Any) -> None:
    index, values, _ = _writes(pointer, value, mask)
    pointer.memory[index] = values


def atomic(combine: Callable[[Any, Any], Any]) -> Callable[..., Block]:
    def update(pointer: Pointer, val: Any, mask: Any = None, **hints: Any) -> Block:
        each = pointer + Block(np.zeros_like(running.ids[0]))  # also where all point to one place
        index, values, on = _writes(each, val, True if mask is None else mask)
        assert on is not None
        memory, before = pointer.memory, []
        for place, value in zip(index, values.astype(pointer.memory.dtype), strict=True):
            before.append(memory[place])
            memory[place] = combine(memory[place], value)
        result = np.zeros(on.shape, memory.dtype)
        result[on] = before
        return Block(result)

    return update
