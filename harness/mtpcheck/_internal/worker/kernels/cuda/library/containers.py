"""Vectors, optionals, strings and `dim3`, which are all Python lists. A string's has its bytes."""

import re
from typing import Any

from mtpcheck._internal.worker.kernels.cuda.faults import ThrownError
from mtpcheck._internal.worker.kernels.cuda.library.registry import Builtin, builtin
from mtpcheck._internal.worker.kernels.cuda.library.tensors import Tensor
from mtpcheck._internal.worker.kernels.cuda.memory import Allocation
from mtpcheck._internal.worker.kernels.cuda.numbers import Array, Value, limits, normaliser
from mtpcheck._internal.worker.kernels.cuda.threads import Frame


def _unsigned(text: list[int]) -> bytes:
    """C++ may have stored a `char`, which has a sign."""
    return bytes(byte & 0xFF for byte in text)


def _copied(value: Value) -> Value:
    """Copy as C++ does. The copy of a tensor shares its memory."""
    if isinstance(value, list):
        return list(map(_copied, value))
    return value.alias() if isinstance(value, Tensor) else value


@builtin("copy")
def copy(call: Builtin, frame: Frame, value: Value) -> Value:
    return _copied(value)


@builtin("assign")
def assign(call: Builtin, frame: Frame, target: Value, value: Value) -> Value:
    call.machine.change_container()
    if isinstance(target, Tensor):
        vars(target).update(vars(value))
    else:
        target[:] = _copied(value)
    return target


@builtin("equal")
def equal(call: Builtin, frame: Frame, first: list[Any], second: list[Any]) -> bool:
    return first == second


@builtin("list.empty")
def empty(call: Builtin, frame: Frame, *unused: Value) -> list[Any]:
    return []


@builtin("list.of")
def of(call: Builtin, frame: Frame, *values: Value) -> list[Any]:
    if Array in map(type, values):
        call.machine.refuse("a container whose values differ between threads")
    return list(map(_copied, values))


@builtin("list.filled")
def filled(call: Builtin, frame: Frame, count: int, value: Value) -> list[Any]:
    return [_copied(value) for _ in range(count)]


@builtin("list.size")
def size(call: Builtin, frame: Frame, items: list[Any]) -> int:
    return bool(items) if call.result == "bool" else len(items)


@builtin("list.append")
def append(call: Builtin, frame: Frame, items: list[Any], value: Value) -> None:
    items.append(value)


@builtin("list.join")
def join(call: Builtin, frame: Frame, first: list[Any], second: list[Any]) -> list[Any]:
    return first + second


@builtin("string.read")
def read_string(call: Builtin, frame: Frame, address: int) -> list[int]:
    return list(call.machine.memory.text(address))


@builtin("string.number")
def string_number(call: Builtin, frame: Frame, text: list[int]) -> int:
    digits = re.match(rb"\s*[-+]?\d+", _unsigned(text))
    least, most = limits(call.result)
    # An unsigned number may be negative, and then wraps.
    if not digits or not (least or -most) <= int(digits[0]) <= most:
        raise ThrownError(f"{_unsigned(text)!r} is not a number in range ({call.machine.site})")
    number: int = normaliser(call.result)(int(digits[0]))
    return number


@builtin("string.address")
def string_address(call: Builtin, frame: Frame, text: list[int]) -> int:
    return call.machine.memory.map(Allocation(bytearray([*_unsigned(text), 0]), "a string"))
