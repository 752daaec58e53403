"""Converts Paddle tensors to NumPy arrays and back. Every call of a stand-in runs this code."""

import ctypes
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import paddle

from mtpcheck._internal.worker.engines.protocol import Array

_16_BIT_FLOATS = ("float16", "bfloat16")
_HOST = paddle.CPUPlace()
_HAS_GPU = paddle.is_compiled_with_cuda()
_empty = paddle._C_ops.empty
#: One type serves for any tensor's memory, as ctypes is slow to make a type for each size.
RawMemory = ctypes.c_char * 2**40
#: The names of Paddle's dtypes by their `id`, because Paddle is slow to hash or compare a dtype.
COMMON_DTYPES = {
    id(getattr(paddle, name)): name
    for name in ("bool", "int8", "uint8", "int32", "int64", "float32", *_16_BIT_FLOATS)
}


def dtype_name(dtype: Any) -> str:
    """Return the name that NumPy has for a Paddle dtype, such as "int32"."""
    return COMMON_DTYPES.get(id(dtype)) or str(dtype).rpartition(".")[2]


@cache
def _paddle_dtype(dtype: np.dtype[Any]) -> Any:
    return paddle.Tensor(np.zeros(1, dtype), _HOST).dtype


@lru_cache(maxsize=8192)
def _view(address: int, shape: tuple[int, ...], dtype: Any) -> Array:
    memory: Any = RawMemory.from_address(address)
    return np.ndarray(shape, dtype, memory)


def shared(tensor: Any, dtype: str = "") -> Array | None:
    """Return a writable view of the tensor's memory, or None if there cannot be one.

    There is none for a tensor that is empty, has 16-bit floats, is on a GPU or has gaps between its
    elements. A caller that has the name of the tensor's `dtype` passes it, as Paddle is slow to
    give it.
    """
    dtype, shape = dtype or dtype_name(tensor.dtype), tensor.shape
    if dtype in _16_BIT_FLOATS or 0 in shape or (_HAS_GPU and not tensor.place.is_cpu_place()):
        return None
    if not (tensor.is_contiguous() or _has_no_gaps(shape, tensor.get_strides())):
        return None
    return _view(tensor.data_ptr(), tuple(shape), dtype)


def _has_no_gaps(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Say whether the elements are adjacent in memory, ignoring dimensions of size 1.

    Paddle does not call a slice such as `x[2:3, :4]` contiguous, because the stride of its one row
    is longer than the row.
    """
    expected = 1
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if size != 1 and stride != expected:
            return False
        expected *= size
    return True


def copied(tensor: Any) -> Array:
    """Return a copy on the host. 16-bit floats become float32."""
    if (view := shared(tensor)) is not None:
        return view.copy()
    wide = tensor.astype("float32") if dtype_name(tensor.dtype) in _16_BIT_FLOATS else tensor
    return np.array(wide.numpy())


def readable(tensor: Any) -> Array:
    """Return what `copied` does, but without a copy where possible. It must not be changed."""
    return copied(tensor) if (view := shared(tensor)) is None else view


def to_tensor(array: Array, like: Any = None) -> Any:
    """Copy an array into a new tensor. If the tensor `like` has 16-bit floats, floats do too."""
    shape, dtype = array.shape, array.dtype
    if shape:
        # This takes a third of the time of Paddle's constructor, and each step makes hundreds.
        tensor = _empty(shape, _paddle_dtype(dtype), _HOST)
        if array.size:
            _view(tensor.data_ptr(), shape, dtype)[...] = array
    else:
        tensor = paddle.Tensor(np.ascontiguousarray(array), _HOST)
    if like is not None and dtype.kind == "f" and dtype_name(like.dtype) in _16_BIT_FLOATS:
        return tensor.astype(like.dtype)
    return tensor


def tensor_from_bytes(content: memoryview, shape: Sequence[int], dtype: str) -> Any:
    tensor = _empty(shape, getattr(paddle, dtype), _HOST)
    if content:
        _view(tensor.data_ptr(), (len(content),), "uint8").data[:] = content
    return tensor
