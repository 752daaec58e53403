"""Paddle's tensors as NumPy arrays, and back."""

import ctypes
import math
from functools import cache
from typing import Any

import numpy as np
import paddle

from mtpcheck._internal.worker.engines.protocol import Array

_HALVES = ("float16", "bfloat16")
_HOST = paddle.CPUPlace()


@cache
def name_of(dtype: Any) -> str:
    return str(dtype).rpartition(".")[2]


def shared(tensor: Any) -> Array | None:
    """The tensor's own memory, unless NumPy cannot see it as it is."""
    dtype, shape = name_of(tensor.dtype), tensor.shape
    count = math.prod(shape)
    if dtype in _HALVES or not (count and tensor.place.is_cpu_place() and tensor.is_contiguous()):
        return None
    memory = (ctypes.c_char * (count * tensor.element_size())).from_address(tensor.data_ptr())
    return np.ndarray(shape, dtype, memory)  # type: ignore[call-overload, no-any-return, unused-ignore]


def copied(tensor: Any) -> Array:
    wide = tensor.astype("float32") if name_of(tensor.dtype) in _HALVES else tensor
    return np.array(wide.numpy())


def to_tensor(array: Array, like: Any = None) -> Any:
    """Real values get the precision of `like`."""
    tensor = paddle.Tensor(np.ascontiguousarray(array), _HOST)
    if like is not None and array.dtype.kind == "f" and name_of(like.dtype) in _HALVES:
        return tensor.astype(like.dtype)
    return tensor
