"""Vectors, optionals, strings and `dim3`, which are all Python lists. A string's has its bytes."""

from typing import Any

from mtpcheck._internal.worker.kernels.cuda.library.registry import Builtin, builtin
from mtpcheck._internal.worker.kernels.cuda.library.tensors import Tensor
from mtpcheck._internal.worker.kernels.cuda.memory import Allocation
from mtpcheck._internal.worker.kernels.cuda.numbers import Value
from mtpcheck._internal.worker.kernels.cuda.threads import Frame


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


@builtin("string.address")
def string_address(call: Builtin, frame: Frame, text: list[int]) -> int:
    return call.machine.memory.map(Allocation(bytearray([*text, 0]), "a string"))
