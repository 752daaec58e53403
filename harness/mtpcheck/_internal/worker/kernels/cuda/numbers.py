"""C++'s arithmetic and conversions, on one Python number or on an array with one for each thread.

An array has its C++ type's dtype, so integers wrap as they do on a GPU. A 16-bit float is held as a
float32 that has been rounded. Arrays are never changed in place, as variables share them.
"""

import ctypes
import operator
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np

Value: TypeAlias = Any
Unary = Callable[[Value], Value]
Binary = Callable[[Value, Value], Value]
Array = np.ndarray

FLOATS = ("f16", "bf16", "f32", "f64")
HALVES = ("f16", "bf16")
#: The dtype of the array that holds values of each type.
DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(code)
    for name, code in {
        "bool": "?",
        "i8": "b",
        "u8": "B",
        "i16": "h",
        "u16": "H",
        "i32": "i",
        "u32": "I",
        "i64": "l",
        "u64": "L",
        "ptr": "l",
        "f16": "f",
        "bf16": "f",
        "f32": "f",
        "f64": "d",
    }.items()
}
COMPARISONS: dict[str, Binary] = {
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_SHORT_MASK = 256
#: The operators whose result is exact on Python's numbers, and needs only wrapping or rounding.
_PLAIN: dict[str, Binary] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
}


def count_true(mask: Array[Any, Any]) -> int:
    """For the short masks of most launches, this takes a fraction of NumPy's time."""
    return mask.tobytes().count(1) if mask.size <= _SHORT_MASK else int(np.count_nonzero(mask))


@cache
def limits(name: str) -> tuple[int, int]:
    info = np.iinfo(DTYPES[name])
    return int(info.min), int(info.max)


def normaliser(name: str) -> Unary:
    """Return the function that wraps or rounds an exact result to a type."""
    if name in FLOATS:
        return _ROUNDERS[name]
    (least, most), dtype = limits(name), DTYPES[name]

    def wrap(value: Value) -> Value:
        if type(value) is Array:
            return value if value.dtype is dtype else value.astype(dtype)
        return value if least <= value <= most else (value - least) % (most - least + 1) + least

    return wrap


def binary(sign: str, name: str) -> Binary:
    """Return an arithmetic operator. Integer division by zero raises ZeroDivisionError."""
    normalise = normaliser(name)
    if sign in _PLAIN:
        exact = _PLAIN[sign]
    elif name in FLOATS:
        exact = _divide_floats
    elif sign in ("<<", ">>"):
        exact = _shifter(sign, DTYPES[name].itemsize * 8)
    else:
        exact = _remainder if sign == "%" else _quotient
    if name in FLOATS:
        return lambda a, b: normalise(exact(a, b))
    (least, most), dtype = limits(name), DTYPES[name]

    def compute(a: Value, b: Value) -> Value:
        value = exact(a, b)
        is_normal = value.dtype is dtype if type(value) is Array else least <= value <= most
        return value if is_normal else normalise(value)

    return compute


def unary(sign: str, name: str) -> Unary:
    if sign == "!":
        return lambda value: ~value if type(value) is Array else not value
    normalise = normaliser(name)
    exact: Unary = {"+": operator.pos, "-": operator.neg, "~": operator.invert}[sign]  # type: ignore[assignment]
    return lambda value: normalise(exact(value))


def conversion(source: str, target: str) -> Unary:
    if target == "bool":
        return lambda value: value != 0
    normalise, dtype = normaliser(target), DTYPES[target]
    if target in FLOATS:
        if source in ("i64", "u64"):  # Going through a double would round twice.
            return lambda value: normalise(through_array(lambda x: x.astype(dtype), source, value))
        return lambda value: normalise(value if type(value) is Array else float(value))
    if source in FLOATS:
        return lambda value: normalise(through_array(_truncater(target), "f64", value))
    if source == "bool":
        return lambda value: value.astype(dtype) if type(value) is Array else int(value)
    return normalise


def is_widening(source: str, target: str) -> bool:
    """Say whether both types are integers, and the second has every value of the first."""
    kinds = {DTYPES[name].kind if name in DTYPES else "" for name in (source, target)}
    return kinds <= {"i", "u"} and np.can_cast(DTYPES[source], DTYPES[target])


def through_array(function: Callable[..., Value], name: str, *values: Value) -> Value:
    """Apply a NumPy function to values of a type. Numbers give a number, and arrays an array."""
    result = function(*(np.array(value, DTYPES[name], ndmin=1) for value in values))
    return result if Array in map(type, values) else result.item()


def bfloat16_bits(values: Array[Any, Any]) -> Array[Any, Any]:
    """Round float32s to the nearest bfloat16, with ties to even, and return its bits."""
    bits = values.view(np.uint32)
    rounded = (bits + ((bits >> 16) & 1) + 0x7FFF) >> 16
    # A NaN must stay one, and one that was a bfloat16 keeps its bits.
    nan = np.where(bits & 0x7F0000, bits >> 16, 0x7FFF)
    return np.where(np.isnan(values), nan, rounded).astype(np.uint16)


def from_bfloat16_bits(bits: Array[Any, Any]) -> Array[Any, Any]:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def _truncater(target: str) -> Unary:
    """A GPU gives the nearest limit for a float that is out of range, and 0 for NaN."""
    # It converts to 32 bits first, if the target is narrower.
    name = target if DTYPES[target].itemsize >= 4 else "i32"
    least, most = limits(name)

    def truncate(values: Value) -> Value:
        is_inside = (values > least) & (values < most)
        result = np.where(is_inside, values, 0).astype(DTYPES[name])
        result[values <= least], result[values >= most] = least, most
        return result

    return truncate


def _divide_floats(a: Value, b: Value) -> Value:
    try:
        return a / b
    except ZeroDivisionError:
        return through_array(np.divide, "f64", a, b)


def _remainder(a: Value, b: Value) -> Value:
    if type(b) is Array:
        if np.count_nonzero(b) < b.size:
            raise ZeroDivisionError
    elif type(a) is not Array:
        return abs(a) % abs(b) * (-1 if a < 0 else 1)
    elif b == 0:
        raise ZeroDivisionError
    elif a.dtype.kind == "u" and b & (b - 1) == 0:  # As in `threadIdx.x % 32`.
        return a & (b - 1)
    return np.fmod(a, b)


def _quotient(a: Value, b: Value) -> Value:
    """C++ rounds towards zero, and Python downwards. They agree if nothing is negative."""
    if type(b) is not Array and b > 0 and (a.item(a.argmin()) if type(a) is Array else a) >= 0:
        return a // b
    return (a - _remainder(a, b)) // b


def _shifter(sign: str, width: int) -> Binary:
    """A GPU takes a count that is too large, or negative, as the type's width. So does NumPy."""
    shift = operator.lshift if sign == "<<" else operator.rshift

    def shifted(value: Value, count: Value) -> Value:
        return shift(value, count if type(count) is Array or 0 <= count < width else width)

    return shifted


def _round_to_float(value: Value) -> Value:
    if type(value) is Array:
        return value.astype(np.float32, copy=False)
    return ctypes.c_float(value).value


def _round_to_half(value: Value) -> Value:
    return through_array(lambda x: x.astype(np.float16).astype(np.float32), "f64", value)


def _round_to_bfloat16(value: Value) -> Value:
    return through_array(lambda x: from_bfloat16_bits(bfloat16_bits(x)), "f32", value)


_ROUNDERS: dict[str, Unary] = {
    "f16": _round_to_half,
    "bf16": _round_to_bfloat16,
    "f32": _round_to_float,
    "f64": lambda value: value.astype(np.float64, copy=False) if type(value) is Array else value,
}
