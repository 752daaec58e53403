"""Paddle's tensors as NumPy arrays, and back."""

import ctypes
from functools import cache
from typing import Any

import numpy as np
import paddle

from mtpcheck._internal.worker.engines.protocol import Array

_HALVES = ("float16", "bfloat16")
_HOST = paddle.CPUPlace()
#: One type serves for any tensor's memory, as ctypes is slow to make a type for each size.
_Memory = ctypes.c_char * 2**40


@cache
def name_of(dtype: Any) -> str:
    return str(dtype).rpartition(".")[2]


@cache
def _numpy_dtype(dtype: Any) -> np.dtype[Any] | None:
    return None if name_of(dtype) in _HALVES else np.dtype(name_of(dtype))


@cache
def _paddle_dtype(dtype: np.dtype[Any]) -> Any:
    return paddle.Tensor(np.zeros(1, dtype), _HOST).dtype


def shared(tensor: Any) -> Array | None:
    """Return a view of the tensor's own memory, unless NumPy cannot see it as it is."""
    dtype, shape = _numpy_dtype(tensor.dtype), tensor.shape
    if dtype is None or 0 in shape or not (tensor.place.is_cpu_place() and tensor.is_contiguous()):
        return None
    memory: Any = _Memory.from_address(tensor.data_ptr())
    return np.ndarray(shape, dtype, memory)


def copied(tensor: Any) -> Array:
    """Return a copy on the host. 16-bit values become float32."""
    if (view := shared(tensor)) is not None:
        return view.copy()
    wide = tensor.astype("float32") if name_of(tensor.dtype) in _HALVES else tensor
    return np.array(wide.numpy())


def to_tensor(array: Array, like: Any = None) -> Any:
    """Copy an array into a new tensor. Real values get the precision of the tensor `like`."""
    if array.size and array.ndim:
        # This takes a third of the time of Paddle's constructor, and each step makes hundreds.
        tensor = paddle._C_ops.empty(array.shape, _paddle_dtype(array.dtype), _HOST)
        memory: Any = _Memory.from_address(tensor.data_ptr())
        np.ndarray(array.shape, array.dtype, memory)[...] = array
    else:
        tensor = paddle.Tensor(np.ascontiguousarray(array), _HOST)
    if like is not None and array.dtype.kind == "f" and name_of(like.dtype) in _HALVES:
        return tensor.astype(like.dtype)
    return tensor
