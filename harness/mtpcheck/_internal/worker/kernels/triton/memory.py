"""Loads, stores and atomic operations. Each is checked, and each write can be undone."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mtpcheck._internal.worker.kernels.triton import allocations, dtypes, tails
from mtpcheck._internal.worker.kernels.triton.dtypes import BFLOAT16, BOOL, INT8, UINT64
from mtpcheck._internal.worker.kernels.triton.faults import (
    InvalidKernelError,
    MisalignedAddressError,
    NotInterpretedError,
    StrayStoreError,
    report_stray_load,
)
from mtpcheck._internal.worker.kernels.triton.pointers import BlockPointer, Pointer
from mtpcheck._internal.worker.kernels.triton.programs import Array, running
from mtpcheck._internal.worker.kernels.triton.tails import Tail, TooNarrow, step_of
from mtpcheck._internal.worker.kernels.triton.values import Block, as_block, broadcast

#: How a message names an address that lies in no tensor.
NO_TENSOR = "at an address that belongs to no tensor"
_PADDINGS = {"": None, "zero": 0, "nan": float("nan")}


def _lanes(pointer: Pointer, mask: Any, value: Block) -> tuple[Block, Block, Block, int]:
    """Return an access's indices, mask and value as blocks that broadcast, and their width."""
    if type(pointer) is not Pointer:
        raise NotInterpretedError(f"a {type(pointer).__name__} in place of a pointer")
    enabled = as_block(True if mask is None else mask)
    if enabled.data.dtype is not BOOL:
        raise InvalidKernelError(f"a mask must be boolean, and not {enabled.dtype}")
    if pointer.index.data.ndim == 1 and (enabled.data.ndim > 1 or value.data.ndim > 1):
        raise InvalidKernelError("a single pointer cannot take a block as its mask or value")
    # Memory holds a boolean as an int8, and Triton converts to that.
    value = value.astype(INT8 if pointer.element is BOOL else pointer.element)
    (index, enabled, value), width = broadcast(pointer.index, enabled, value)
    return index, enabled, value, width


def _locate(pointer: Pointer, index: Array) -> tuple[Array, Array, Array]:
    """Return the memory behind these indices, the indices into it, and which are out of bounds."""
    if pointer.memory is not None:
        return pointer.memory, index, index.view(UINT64) >= len(pointer.memory)
    stored = dtypes.stored_type(pointer.element)
    inside = allocations.is_allocated(index, size := stored.itemsize)
    if not inside.any():
        return np.zeros(0, stored), index, ~inside
    valid = index[inside]
    if np.count_nonzero(valid % size):
        raise MisalignedAddressError(f"an address is not a multiple of {size} bytes")
    first, last = int(valid.min()), int(valid.max())
    return allocations.view(first, last - first + size, stored), (index - first) // size, ~inside


def _describe(pointer: Pointer, strays: Array) -> str:
    if pointer.memory is None:
        return NO_TENSOR
    stray = strays.min() if strays.min() < 0 else strays.max()
    return f"element {stray} of a tensor that has {len(pointer.memory)}"


def _read(pointer: Pointer, index: Array, enabled: Array | None) -> Array:
    """Return what memory holds at each index. A lane that is masked off gets any value."""
    if enabled is not None:
        index = index * enabled
    memory, places, is_stray = _locate(pointer, index)
    if not np.count_nonzero(is_stray):
        return memory.take(places)
    strays = index[is_stray if enabled is None else is_stray & enabled]
    if strays.size:
        report_stray_load(f"reads {_describe(pointer, strays)}")
    values = np.zeros(index.shape, memory.dtype)
    values[~is_stray] = memory[places[~is_stray]]
    return values


def load(
    pointer: Pointer | BlockPointer,
    mask: Any = None,
    other: Any = None,
    boundary_check: Any = (),
    padding_option: str = "",
    cache_modifier: str = "",
    eviction_policy: str = "",
    volatile: bool = False,
) -> Block:
    """Implement `tl.load`. A lane that is out of bounds is reported, and gives 0."""
    if isinstance(pointer, BlockPointer):
        (pointer, mask), other = pointer.lanes(boundary_check), _PADDINGS[padding_option]
    if mask is None:
        if other is not None:
            raise InvalidKernelError("a load with no mask cannot have `other`")
        if step_of(tail := pointer.index.tail) != 0:
            raise TooNarrow
        bits = _read(pointer, pointer.index.data, None)
    else:
        index, enabled, fill, width = _lanes(pointer, mask, as_block(0 if other is None else other))
        reads_one_place = step_of(index.tail) == step_of(enabled.tail) == 0
        if not (reads_one_place or tails.is_zero(enabled.data, enabled.tail)):
            raise TooNarrow
        tail = Tail(width, 0 if step_of(fill.tail) == 0 else None) if width else None
        loaded = _read(pointer, index.data, enabled.data)
        bits = np.where(enabled.data, loaded, dtypes.to_bits(fill.data))
    element = pointer.element
    return Block(bits if bits.dtype is element else dtypes.from_bits(bits, element), tail)


def _prepare_write(pointer: Pointer, value: Any, mask: Any) -> tuple[Array, Array, Array, Block]:
    """Check a write's bounds, and log what it will overwrite.

    Return the memory, the indices to write, the value for each, and the mask that selected them.
    """
    index, enabled, values, width = _lanes(pointer, mask, as_block(value))
    if width and not tails.is_zero(enabled.data, enabled.tail):
        raise TooNarrow
    targets, selected, bits = index.data, enabled.data, dtypes.to_bits(values.data)
    if mask is not None or targets.shape != bits.shape:
        if not targets.shape == selected.shape == bits.shape:
            targets, selected, bits = np.broadcast_arrays(targets, selected, bits)
        targets, bits = targets[selected], bits[selected]
    memory, places, is_stray = _locate(pointer, targets)
    if np.count_nonzero(is_stray):
        raise StrayStoreError(f"it writes {_describe(pointer, targets[is_stray])}")
    running.stores.append((memory, places, memory[places]))
    return memory, places, bits, Block(selected, Tail(width, 0) if width else None)


def store(
    pointer: Pointer | BlockPointer,
    value: Any,
    mask: Any = None,
    boundary_check: Any = (),
    cache_modifier: str = "",
    eviction_policy: str = "",
) -> None:
    if isinstance(pointer, BlockPointer):
        pointer, mask = pointer.lanes(boundary_check)
    memory, places, bits, _ = _prepare_write(pointer, value, mask)
    memory[places] = bits


def atomic(combine: Callable[[Any, Any], Any]) -> Callable[..., Block]:
    """Make an atomic operation, which applies `combine` for one program and lane after another."""

    def update(
        pointer: Pointer, val: Any, mask: Any = None, sem: Any = None, scope: Any = None
    ) -> Block:
        if pointer.element in (BOOL, BFLOAT16):
            raise NotInterpretedError(f"an atomic operation on {pointer.dtype.element_ty}")
        # Every program takes part, even if all of them have the same pointer.
        per_program = pointer + Block(np.zeros_like(running.ids[0]))
        memory, places, values, enabled = _prepare_write(
            per_program, val, True if mask is None else mask
        )
        old_values = []
        for place, value in zip(places, values, strict=True):
            old_values.append(memory[place])
            memory[place] = combine(memory[place], value)
        result = np.zeros(enabled.data.shape, memory.dtype)
        result[enabled.data] = old_values
        return Block(result, enabled.tail)

    return update
