"""Loads, stores and atomic operations. Every write is logged, so that it can be undone."""

from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl

from mtpcheck._internal.worker.kernels.triton.programs import Array, running
from mtpcheck._internal.worker.kernels.triton.values import (
    Block,
    Pointer,
    TooNarrow,
    aligned,
    array_of,
    from_bfloat16,
    is_narrowed,
    to_bfloat16,
)


class StrayStoreError(IndexError):
    """A kernel writes outside the memory of the tensor that it points into."""


def _accessed_lanes(pointer: Pointer, mask: Any) -> tuple[Array, Array | None]:
    """Return the indices and the mask of an access. The left-out lanes must be masked off.

    Equal indices in the two lanes of the tail are not enough, as those between them may differ.
    """
    if mask is None:
        if is_narrowed(pointer.index):
            raise TooNarrow
        return pointer.index, None
    index, enabled = pointer.index, array_of(mask)
    if index.ndim != enabled.ndim:
        index, enabled = aligned(index, enabled)
    if (is_narrowed(index) or is_narrowed(enabled)) and np.count_nonzero(enabled[:, -2:]):
        raise TooNarrow
    return index, enabled


def load(pointer: Pointer, mask: Any = None, other: Any = None, **hints: Any) -> Block:
    """Implement `tl.load`. As on a GPU, a load out of bounds gives an arbitrary value."""
    index, enabled = _accessed_lanes(pointer, mask)
    memory = pointer.memory if len(pointer.memory) else np.zeros(1, pointer.memory.dtype)
    values = memory.take(index if enabled is None else index * enabled, mode="clip")
    if pointer.element is tl.bfloat16:
        values = from_bfloat16(values)
    if enabled is None:
        return Block(values)
    values, fallback = aligned(values, array_of(0 if other is None else other).astype(values.dtype))
    return Block(np.where(enabled, values, fallback))


def _prepare_write(pointer: Pointer, value: Any, mask: Any) -> tuple[Array, Array, Array | None]:
    """Check a write's bounds, and log what it will overwrite.

    Return the indices to write, the value for each, and the mask that selected them.
    """
    index, enabled = _accessed_lanes(pointer, mask)
    values = array_of(value)
    if pointer.element is tl.bfloat16:
        values = to_bfloat16(values)
    if index.ndim != values.ndim:
        index, values = aligned(index, values)
    if enabled is not None:
        if not index.shape == values.shape == enabled.shape:
            index, values, enabled = np.broadcast_arrays(index, values, aligned(index, enabled)[1])
        index, values = index[enabled], values[enabled]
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
    return index, values, enabled


def store(pointer: Pointer, value: Any, mask: Any = None, **hints: Any) -> None:
    index, values, _ = _prepare_write(pointer, value, mask)
    pointer.memory[index] = values


def atomic(combine: Callable[[Any, Any], Any]) -> Callable[..., Block]:
    """Make an atomic operation, which applies `combine` for one program and lane after another."""

    def update(pointer: Pointer, val: Any, mask: Any = None, **hints: Any) -> Block:
        # Every program takes part, even if all of them have the same pointer.
        per_program = pointer + Block(np.zeros_like(running.ids[0]))
        index, values, enabled = _prepare_write(per_program, val, True if mask is None else mask)
        assert enabled is not None
        memory, old_values = pointer.memory, []
        for place, value in zip(index, values.astype(pointer.memory.dtype), strict=True):
            old_values.append(memory[place])
            memory[place] = combine(memory[place], value)
        result = np.zeros(enabled.shape, memory.dtype)
        result[enabled] = old_values
        return Block(result)

    return update
