"""Triton's types as NumPy's, and Triton's rules for choosing and converting them."""

from functools import cache
from typing import Any

import numpy as np
import triton.language as tl

from mtpcheck._internal.worker.kernels.triton.faults import InvalidKernelError, NotInterpretedError
from mtpcheck._internal.worker.kernels.triton.programs import Array

DType = np.dtype[Any]

BOOL, INT8, INT32, INT64 = map(np.dtype, ("bool", "int8", "int32", "int64"))
UINT32, UINT64 = map(np.dtype, ("uint32", "uint64"))
FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ("float16", "float32", "float64"))
#: NumPy has no bfloat16. Such values are held in a float32 of the other byte order, which NumPy
#: computes with as usual, and which tells them from true float32 values. `convert` rounds them.
BFLOAT16 = FLOAT32.newbyteorder()

_SAME_NAMES = "int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
TRITON_TYPES: dict[DType, Any] = {
    **{np.dtype(name): getattr(tl, name) for name in _SAME_NAMES.split()},
    BOOL: tl.int1,
    BFLOAT16: tl.bfloat16,
}
_NUMPY_TYPES = {kind.name: dtype for dtype, kind in TRITON_TYPES.items()}
#: The order in which the kinds of type are promoted.
_KIND_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2}
_FLOAT32_RANGE = (2.0**-126, (2 - 2.0**-23) * 2.0**127)


def numpy_type(kind: Any) -> DType:
    if kind.name not in _NUMPY_TYPES:
        raise NotInterpretedError(f"the type {kind.name}")
    return _NUMPY_TYPES[kind.name]


def stored_type(dtype: DType) -> DType:
    """Return the type in which memory holds these values."""
    return np.dtype(np.uint16) if dtype is BFLOAT16 else INT8 if dtype is BOOL else dtype


def is_half(dtype: DType) -> bool:
    return dtype in (FLOAT16, BFLOAT16)


def type_of_number(value: float) -> DType:
    """Return the type that a constant has on its own."""
    if isinstance(value, bool):
        return BOOL
    if isinstance(value, float):
        fits = not value or not np.isfinite(value)
        return FLOAT32 if fits or _FLOAT32_RANGE[0] <= abs(value) <= _FLOAT32_RANGE[1] else FLOAT64
    for dtype in (INT32, UINT32, INT64, UINT64):
        if holds(dtype, value):
            return dtype
    raise InvalidKernelError(f"{value} is too large for any integer type")


def holds(dtype: DType, value: float) -> bool:
    """Say whether a number is in the range of an integer type."""
    values: int = 256**dtype.itemsize
    return -values // 2 <= value < values // 2 if dtype.kind == "i" else 0 <= value < values


@cache
def common_type(first: DType, second: DType, divides: bool = False) -> DType:
    """Return the type in which an operation on two blocks is computed."""
    if "f" not in (first.kind, second.kind):
        if divides and (first.kind == "i") != (second.kind == "i"):
            raise InvalidKernelError(f"{first} and {second} differ in sign, and cannot be divided")
        return max(first, second, key=lambda t: (t.kind != "b", t.itemsize, t.kind == "u"))
    common = next(t for t in (FLOAT64, FLOAT32, FLOAT16, BFLOAT16) if t in (first, second))
    is_mixed_bfloat16 = common is BFLOAT16 and first != second
    return FLOAT32 if is_mixed_bfloat16 or (divides and is_half(common)) else common


def type_beside(dtype: DType, number: float, divides: bool) -> DType:
    """Return the type in which an operation on a block and a constant is computed.

    That is the block's type, unless the constant is of a higher kind: boolean, integer, float.
    """
    own = type_of_number(number)
    if _KIND_RANKS[own.kind] > _KIND_RANKS[dtype.kind]:
        return common_type(dtype, own, divides)
    if dtype.kind in "iu" and not holds(dtype, number):
        raise InvalidKernelError(f"the constant {number} is out of range for {dtype}")
    return FLOAT32 if divides and is_half(dtype) else dtype


def to_bits(data: Array) -> Array:
    """Return values as memory holds them."""
    if data.dtype is BFLOAT16:
        return np.asarray(data.astype(FLOAT32).view(UINT32) >> 16, np.uint16)
    return data


def from_bits(bits: Array, dtype: DType) -> Array:
    """Return the values that these bits stand for."""
    if dtype is BFLOAT16:
        words: Array = bits.view(np.uint16).astype(UINT32) << 16
        return words.view(FLOAT32).astype(BFLOAT16)
    return bits.astype(BOOL) if dtype is BOOL else bits.view(dtype)


def convert(data: Array, dtype: DType) -> Array:
    """Convert values to a type. Floats are rounded to the nearest, and ties to even."""
    if dtype is not BFLOAT16:
        return data.astype(dtype, copy=False)
    bits = data.astype(FLOAT32).view(UINT32)
    rounded = np.where(np.isnan(data), 0x7FC0, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)
    return from_bits(rounded.astype(np.uint16), BFLOAT16)
