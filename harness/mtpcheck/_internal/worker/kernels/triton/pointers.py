"""Pointers and blocks of pointers."""

import operator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import triton.language as tl

from mtpcheck._internal.worker.kernels.triton import allocations, dtypes
from mtpcheck._internal.worker.kernels.triton.dtypes import INT64, DType
from mtpcheck._internal.worker.kernels.triton.faults import InvalidKernelError, NotInterpretedError
from mtpcheck._internal.worker.kernels.triton.programs import Array
from mtpcheck._internal.worker.kernels.triton.values import (
    Block,
    as_block,
    checked_shape,
    combine,
    number_in,
)


class Pointer:
    """A pointer or a block of pointers, as indices into a flat view of a tensor's storage.

    One that was cast from an integer has no `memory`, and its `index` holds addresses in bytes.
    """

    __slots__ = ("element", "index", "memory")

    def __init__(self, memory: Array | None, element: DType, index: Block) -> None:
        self.memory, self.element, self.index = memory, element, index

    def __repr__(self) -> str:
        """A debugger shows this."""
        if self.memory is None:
            return f"<pointer to address {self.index!r}>"
        values = np.array2string(self.memory, separator=", ", threshold=16)
        return f"<pointer to element {self.index!r} of {self.memory.size}: {values}>"

    @property
    def dtype(self) -> Any:
        return tl.pointer_type(dtypes.TRITON_TYPES[self.element])

    type = dtype

    def __add__(self, offset: Any) -> "Pointer":
        step = offset if type(offset) is Block else as_block(offset)
        if step.data.dtype is not INT64:
            if step.data.dtype.kind == "f":
                raise InvalidKernelError("a float cannot be added to a pointer")
            # Only a constant tail is of use to a pointer, so it does not matter if this one wraps.
            step = Block(step.data.astype(INT64), step.tail)
        if self.memory is None:
            step = step * dtypes.stored_type(self.element).itemsize
        return Pointer(self.memory, self.element, combine(operator.add, self.index, step, None))

    __radd__ = __add__

    def __sub__(self, offset: Any) -> "Pointer":
        return self.__add__(-as_block(offset))

    def __getitem__(self, index: Any) -> "Pointer":
        return Pointer(self.memory, self.element, self.index[index])

    def __eq__(self, other: object) -> bool:
        if other is not None:
            raise NotInterpretedError("a comparison of pointers")
        return False

    def __bool__(self) -> bool:
        raise NotInterpretedError("a pointer as a condition")


@dataclass(frozen=True)
class BlockPointer:
    """Implements `tl.make_block_ptr`: a window onto a strided tensor."""

    base: Pointer
    shape: Any
    strides: Any
    offsets: Any
    block_shape: Any
    order: Any

    @property
    def dtype(self) -> Any:
        return self.base.dtype

    type = dtype

    def advance(self, offsets: Any) -> "BlockPointer":
        moved = [old + step for old, step in zip(self.offsets, offsets, strict=True)]
        return replace(self, offsets=moved)

    def lanes(self, boundary_check: Any) -> tuple[Pointer, Any]:
        """Return a pointer for each element, and the mask of those within the checked bounds."""
        checked = (boundary_check,) if type(boundary_check) is int else boundary_check
        pointer, mask, sizes = self.base, as_block(True), checked_shape(self.block_shape)
        for axis, size in enumerate(sizes):
            along_axis = [size if other == axis else 1 for other in range(len(sizes))]
            index = Block(np.arange(size, dtype=INT64).reshape(1, *along_axis)) + self.offsets[axis]
            pointer += index * self.strides[axis]
            if axis in checked:
                mask = mask & (index >= 0) & (index < self.shape[axis])
        return pointer, mask


@lru_cache(maxsize=64)
def _element_types(torch_type: Any) -> tuple[DType, DType]:
    """Return the type of a tensor's values, and the type in which memory holds them."""
    name = str(torch_type).removeprefix("torch.")
    kind = getattr(tl, "int1" if name == "bool" else name, None)
    if kind is None:
        raise NotInterpretedError(f"the type {name}")
    element = dtypes.numpy_type(kind)
    return element, dtypes.stored_type(element)


@lru_cache(maxsize=1024)
def _index_of(offset: int) -> Block:
    return number_in(offset, INT64)


def pointer_into(tensor: Any) -> Pointer:
    """Return a pointer to a tensor's first element."""
    storage, (element, stored) = tensor.untyped_storage(), _element_types(tensor.dtype)
    memory = allocations.view(allocations.address_of(storage), storage.nbytes(), stored)
    return Pointer(memory, element, _index_of(tensor.storage_offset()))
