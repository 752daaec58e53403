"""Paddle's tensors as NumPy arrays, and back."""

import ctypes
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import paddle

from mtpcheck._internal.worker.engines.protocol import Array

_HALVES = ("float16", "bfloat16")
_HOST = paddle.CPUPlace()
_HAS_GPU = paddle.is_compiled_with_cuda()
#: One type serves for any tensor's memory, as ctypes is slow to make a type for each size.
_Memory = ctypes.c_char * 2**40


@cache
def name_of(dtype: Any) -> str:
    return str(dtype).rpartition(".")[2]


@cache
def _paddle_dtype(dtype: np.dtype[Any]) -> Any:
    return paddle.Tensor(np.zeros(1, dtype), _HOST).dtype


@lru_cache(maxsize=8192)
def _view(address: int, shape: tuple[int, ...], dtype: str) -> Array:
    memory: Any = _Memory.from_address(address)
    return np.ndarray(shape, dtype, memory)


def shared(tensor: Any, dtype: str = "") -> Array | None:
    """Return a view of the tensor's own memory, unless NumPy cannot see it as it is.

    A caller that has the name of the tensor's `dtype` passes it, as Paddle is slow to give it.
    """
    dtype, shape = dtype or name_of(tensor.dtype), tensor.shape
    if dtype in _HALVES or 0 in shape or (_HAS_GPU and not tensor.place.is_cpu_place()):
        return None
    if not (tensor.is_contiguous() or _has_no_gaps(shape, tensor.get_strides())):
        return None
    return _view(tensor.data_ptr(), tuple(shape), dtype)


def _has_no_gaps(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Paddle does not call the start of one row contiguous, because the row's stride is longer."""
    expected = 1
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if size != 1 and stride != expected:
            return False
        expected *= size
    return True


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
