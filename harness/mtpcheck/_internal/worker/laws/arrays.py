"""Handles torch, Paddle and NumPy arrays alike, without importing torch or Paddle."""

from typing import Any

import numpy as np

from mtpcheck._internal.worker.engines.protocol import Array

#: From this size on, comparing two arrays in place is faster than copying their bytes.
_LARGE_BYTES = 1 << 16


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or hasattr(type(value), "data_ptr")


def to_numpy(array: Any) -> Array:
    """Copy an array to the host. The float types that NumPy lacks become float32."""
    return view_on_host(array).copy()


def view_on_host(array: Any) -> Array:
    """Return what `to_numpy` would, but share the array's memory where that is possible."""
    if isinstance(array, np.ndarray):
        return array
    if "bfloat16" in str(array.dtype) or "float8" in str(array.dtype):
        array = array.astype("float32") if hasattr(array, "astype") else array.float()
    return np.asarray(array.numpy() if _is_paddle(array) else array.numpy(force=True))


def bitwise_equal(first: Array, second: Array) -> bool:
    """Compare two arrays bit for bit, so that a NaN in an uninitialised buffer equals itself."""
    if first.shape != second.shape or first.nbytes != second.nbytes:
        return False
    if first.nbytes < _LARGE_BYTES or first.nbytes % 8 or first.dtype.hasobject:
        return first.tobytes() == second.tobytes()
    return np.array_equal(first.ravel().view(np.uint64), second.ravel().view(np.uint64))


def address_range(array: Any) -> range:
    """Return the memory addresses from an array's first byte to its last."""
    if 0 in tuple(array.shape):
        return range(0)
    if isinstance(array, np.ndarray):
        start, item_size, strides = array.ctypes.data, array.itemsize, list(array.strides)
    else:
        start, item_size = array.data_ptr(), array.element_size()
        steps = array.get_strides() if _is_paddle(array) else array.stride()
        strides = [step * item_size for step in steps]
    extents = [(size - 1) * stride for size, stride in zip(array.shape, strides, strict=True)]
    first = start + sum(min(extent, 0) for extent in extents)  # Strides can be negative.
    last = start + sum(max(extent, 0) for extent in extents)
    return range(first, last + item_size)


def overlap(first: range, second: range) -> bool:
    return max(first.start, second.start) < min(first.stop, second.stop)


def _is_paddle(array: Any) -> bool:
    return hasattr(array, "place")
