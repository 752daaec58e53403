"""The operations that make a block, or rearrange its elements."""

from functools import cache
from typing import Any

import numpy as np

from mtpcheck._internal.worker.kernels.triton import dtypes
from mtpcheck._internal.worker.kernels.triton.faults import InvalidKernelError
from mtpcheck._internal.worker.kernels.triton.programs import running
from mtpcheck._internal.worker.kernels.triton.tails import Tail
from mtpcheck._internal.worker.kernels.triton.values import (
    Block,
    broadcast,
    checked_shape,
    number_in,
)


@cache
def _lane_numbers(start: int, end: int, computed: int) -> Block:
    [width] = checked_shape(end - start)
    if not 0 <= start < 2**32 or end >= 2**32:
        raise InvalidKernelError("the bounds of arange must be positive and fit in 32 bits")
    if width <= 2 * computed:
        return Block(np.arange(start, end, dtype=np.int32)[None])
    return Block(
        np.array([[*range(start, start + computed + 1), end - 1]], np.int32), Tail(width, 1)
    )


def arange(start: int, end: int) -> Block:
    if type(start) is not int or type(end) is not int:
        raise InvalidKernelError("the bounds of arange must be constexpr integers")
    return _lane_numbers(start, end, running.lanes)


def full(shape: Any, value: Any, dtype: Any) -> Block:
    sizes, element, tail = checked_shape(shape), dtypes.numpy_type(dtype), None
    if len(sizes) == 1 and sizes[0] > 2 * running.lanes:
        sizes, tail = (running.lanes + 2,), Tail(sizes[0], 0)
    scalar = (value.astype(element) if type(value) is Block else number_in(value, element)).data
    data = np.empty((len(scalar), *sizes), element)
    data[...] = scalar.reshape(len(scalar), *(1,) * len(sizes))
    return Block(data, tail)


def reshape(input: Block, *shape: Any, can_reorder: bool = False) -> Block:
    data = input.whole()
    return Block(data.reshape(len(data), *checked_shape(*shape)))


def trans(input: Block, *dims: Any) -> Block:
    rank = len(input.shape)
    if dims and isinstance(dims[0], tuple | list):
        [dims] = dims
    order = dims or (*range(rank - 2), rank - 1, rank - 2)
    if sorted(order) != list(range(rank)):
        raise InvalidKernelError(f"a block of the shape {input.shape} cannot be transposed so")
    return Block(input.whole().transpose(0, *(axis + 1 for axis in order)))


def expand_dims(input: Block, axis: Any) -> Block:
    axes = axis if isinstance(axis, tuple | list) else [axis]
    return Block(np.expand_dims(input.whole(), [each + (each >= 0) for each in axes]))


def broadcast_to(input: Block, *shape: Any) -> Block:
    sizes = checked_shape(*shape)
    if input.shape == sizes:
        return input
    if input.shape and len(input.shape) != len(sizes):
        raise InvalidKernelError(f"the shape {input.shape} does not broadcast to {sizes}")
    data = input.whole() if input.shape else input.data.reshape(-1, *(1,) * len(sizes))
    return Block(np.broadcast_to(data, (len(data), *sizes)))


def join(a: Block, b: Block) -> Block:
    if a.data.dtype != b.data.dtype:
        raise InvalidKernelError(f"{a.dtype} and {b.dtype} cannot be joined")
    halves = np.broadcast_arrays(*(block.whole() for block in broadcast(a, b)[0]))
    return Block(np.stack(halves, axis=-1, dtype=a.data.dtype))


def split(a: Block) -> tuple[Block, Block]:
    first, second = np.moveaxis(a.whole(), -1, 0)
    return Block(first), Block(second)


def interleave(a: Block, b: Block) -> Block:
    pairs = join(a, b)
    if len(pairs.shape) == 1:
        return pairs
    return reshape(pairs, *pairs.shape[:-2], 2 * pairs.shape[-2])


def gather(src: Block, index: Block, axis: int) -> Block:
    return Block(np.take_along_axis(src.whole(), index.whole(), axis + (axis >= 0)))
