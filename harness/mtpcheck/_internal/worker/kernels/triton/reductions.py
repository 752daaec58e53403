"""Sums, prefix sums, and the largest and smallest values of a block."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mtpcheck._internal.worker.kernels.triton import dtypes, tails
from mtpcheck._internal.worker.kernels.triton.dtypes import BFLOAT16, FLOAT32, INT32, UINT32
from mtpcheck._internal.worker.kernels.triton.faults import InvalidKernelError
from mtpcheck._internal.worker.kernels.triton.programs import Array
from mtpcheck._internal.worker.kernels.triton.tails import TooNarrow
from mtpcheck._internal.worker.kernels.triton.values import Block


def _along(block: Block, axis: int | None) -> tuple[Array, int]:
    """Return a block's data and the axis to reduce, allowing for the leading axis of programs."""
    if axis is None:
        return block.data.reshape(len(block.data), -1), 1
    rank = block.data.ndim - 1
    if not -rank <= axis < rank:
        raise InvalidKernelError(f"a block of the shape {block.shape} has no axis {axis}")
    return block.data, axis % rank + 1


def _reduced(data: Array, along: int, source: Block, keep_dims: bool) -> Block:
    """Return a result that still has its reduced axis, in the shape that was asked for."""
    if not keep_dims:
        return Block(data.squeeze(along))
    return Block(data.reshape(data.shape + (1,) * (source.data.ndim - data.ndim)))


def _summands(block: Block, dtype: Any) -> Block:
    """Convert a block to the type in which Triton sums it. Left-out lanes must be zero."""
    own = block.data.dtype
    if block.tail and not tails.is_zero(block.data, block.tail):
        raise TooNarrow
    if dtype is not None:
        return block.astype(dtypes.numpy_type(dtype))
    if own.kind != "f" and own.itemsize < 4:
        return block.astype(INT32 if own.kind == "i" else UINT32)
    return block


def total(
    input: Block, axis: int | None = None, keep_dims: bool = False, dtype: Any = None
) -> Block:
    """Implement `tl.sum`."""
    data, along = _along(_summands(input, dtype), axis)
    sums = data.sum(along, data.dtype.type, keepdims=True)
    return _reduced(sums, along, input, keep_dims).astype(data.dtype)


def cumsum(input: Block, axis: int = 0, reverse: bool = False, dtype: Any = None) -> Block:
    if input.data.dtype is BFLOAT16:
        input = input.astype(FLOAT32)
    data, along = _along(_summands(input, dtype), axis)
    sums = (np.flip(data, along) if reverse else data).cumsum(along, data.dtype.type)
    return Block(np.flip(sums, along) if reverse else sums, input.tail).astype(data.dtype)


def extreme(pick: Any) -> Callable[..., Any]:
    """Make `tl.max` or `tl.min` from the NumPy function that picks one of two values."""

    def reduce(
        input: Block,
        axis: int | None = None,
        return_indices: bool = False,
        return_indices_tie_break_left: bool = True,
        keep_dims: bool = False,
    ) -> Any:
        own = input.data.dtype
        if tails.step_of(input.tail) != 0:
            raise TooNarrow
        if own is BFLOAT16 or (own.itemsize < 4 and not return_indices):
            input = input.astype(FLOAT32 if own.kind == "f" else INT32)
        data, along = _along(input, axis)
        if not return_indices:
            return _reduced(pick.reduce(data, along, keepdims=True), along, input, keep_dims)
        best, indices = extreme_and_index(pick, data, along)
        # The first lane of a constant tail wins a tie, and it has its own number in the data.
        # The last lane wins if the tail is NaN, and it has not.
        if input.tail:
            indices[indices == data.shape[along] - 1] = input.tail.width - 1
        return _reduced(best, along, input, keep_dims), _reduced(indices, along, input, keep_dims)

    return reduce


def extreme_and_index(pick: Any, data: Array, along: int) -> tuple[Array, Array]:
    """Return the largest or smallest value and its index, and keep the reduced axis.

    Compiled code keeps the earlier of two lanes only if a comparison favours it, and none with a
    NaN does. So a NaN replaces the lanes before it, and the lane after it replaces the NaN. Here
    the lanes are combined from first to last, whereas a GPU's order depends on the block's layout.
    """
    is_out = np.zeros(data.shape, bool)
    if data.dtype.kind == "f" and (is_nan := np.isnan(data)).any():
        is_out = np.flip(np.logical_or.accumulate(np.flip(is_nan, along), along), along)
        data = np.where(is_out, np.nan, data).astype(data.dtype)
    best = pick.reduce(data, along, keepdims=True)
    first = (data == best).argmax(along, keepdims=True)
    last = data.shape[along] - 1
    return best, np.where(is_out.take([last], along), last, first).astype(INT32)


def index_of(reduce: Callable[..., Any]) -> Callable[..., Any]:
    """Make `tl.argmax` or `tl.argmin` from `tl.max` or `tl.min`."""

    def index(input: Block, axis: int, tie_break_left: bool = True, keep_dims: bool = False) -> Any:
        return reduce(input, axis, True, keep_dims=keep_dims)[1]

    return index
