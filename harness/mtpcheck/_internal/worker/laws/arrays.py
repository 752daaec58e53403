"""torch, Paddle and NumPy arrays behind one face, without importing the first two."""

from typing import Any

import numpy as np

from mtpcheck._internal.worker.engines.protocol import Array


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or hasattr(type(value), "data_ptr")


def to_numpy(array: Any) -> Array:
    """A copy on the host."""
    if isinstance(array, np.ndarray):
        return array.copy()
    if "bfloat16" in str(array.dtype) or "float8" in str(array.dtype):
        array = array.astype("float32") if hasattr(array, "astype") else array.float()
    if hasattr(array, "place"):
        return np.array(array.numpy())
    return np.array(array.numpy(force=True))


def same(first: Array, second: Array) -> bool:
    """Equal to the bit, so that NaN in a buffer that nobody has written equals itself."""
    return first.shape == second.shape and first.tobytes() == second.tobytes()


def memory(array: Any) -> range:
    """The addresses from an array's first byte to its last."""
    if 0 in tuple(array.shape):
        return range(0)
    if isinstance(array, np.ndarray):
        start, item, strides = array.ctypes.data, array.itemsize, list(array.strides)
    else:
        start, item = array.data_ptr(), array.element_size()
        steps = array.get_strides() if hasattr(array, "place") else array.stride()
        strides = [step * item for step in steps]
    reach = [(size - 1) * stride for size, stride in zip(array.shape, strides, strict=True)]
    return range(
        start + sum(min(r, 0) for r in reach), start + sum(max(r, 0) for r in reach) + item
    )


def overlap(first: range, second: range) -> bool:
    return max(first.start, second.start) < min(first.stop, second.stop)
