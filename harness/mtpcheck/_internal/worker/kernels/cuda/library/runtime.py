"""The C library and CUDA's runtime."""

import os
import re
from typing import Any

from mtpcheck._internal.worker.kernels.cuda.faults import ThrownError
from mtpcheck._internal.worker.kernels.cuda.library.registry import Builtin, builtin
from mtpcheck._internal.worker.kernels.cuda.memory import each_thread
from mtpcheck._internal.worker.kernels.cuda.numbers import Array, Value, normaliser
from mtpcheck._internal.worker.kernels.cuda.threads import Frame


@builtin("nothing")
def nothing(call: Builtin, frame: Frame, *unused: Value) -> int:
    return 0


@builtin("__throw")
def throw(call: Builtin, frame: Frame, message: int) -> None:
    text = call.machine.memory.text(message).decode(errors="replace").replace('" "', "")
    raise ThrownError(f"{text} ({call.machine.site})")


@builtin("getenv")
def getenv(call: Builtin, frame: Frame, name: int) -> int:
    key = call.machine.memory.text(name)
    value = call.machine.environment_read[key] = os.environb.get(key)
    return 0 if value is None else call.machine.memory.string(value)


@builtin("atoi")
def atoi(call: Builtin, frame: Frame, address: int) -> int:
    digits = re.match(rb"\s*[-+]?\d+", call.machine.memory.text(address))
    number: int = normaliser("i32")(int(digits[0])) if digits else 0
    return number


@builtin("strcmp")
def strcmp(call: Builtin, frame: Frame, first: int, second: int) -> int:
    a, b = map(call.machine.memory.text, (first, second))
    return (a > b) - (a < b)


def _each(*values: Value) -> Any:
    return each_thread(*values) if Array in map(type, values) else [values]


@builtin("memcpy")
def memcpy(call: Builtin, frame: Frame, *arguments: Value) -> Value:
    memory = call.machine.memory
    for target, source, size in _each(*arguments):
        if size:
            content, room = bytes(memory.span(source, size, False)), memory.span(target, size, True)
            room[:] = content[: len(room)].ljust(len(room), b"\0")
    return arguments[0]


@builtin("memset")
def memset(call: Builtin, frame: Frame, *arguments: Value) -> Value:
    for target, byte, size in _each(*arguments):
        if size:
            room = call.machine.memory.span(target, size, True)
            room[:] = bytes([byte & 0xFF]) * len(room)
    return arguments[0]


@builtin("msgsnd")
def send(call: Builtin, frame: Frame, queue: int, address: int, size: int, flags: int) -> int:
    """A message begins with its type, a `long`, which `size` does not count."""
    call.machine.messages.append(bytes(call.machine.memory.span(address, 8 + size, False)))
    return 0


@builtin("msgrcv")
def receive(call: Builtin, frame: Frame, queue: int, address: int, size: int, *unused: int) -> int:
    if not call.machine.messages:
        call.machine.refuse("how to wait for a message")
    message = call.machine.messages.pop(0)
    if len(message) > 8 + size:
        return -1
    room = call.machine.memory.span(address, len(message), True)
    room[:] = message[: len(room)]
    return len(message) - 8


@builtin("__allocate")
def allocate(call: Builtin, frame: Frame, size: int) -> int:
    memory = call.machine.memory
    return memory.map(memory.fresh(size, "memory from cudaMalloc"), lasting=True)


@builtin("cudaFree")
def free(call: Builtin, frame: Frame, address: int, stream: int) -> int:
    call.machine.memory.free(address)
    return 0


@builtin("cudaFuncSetAttribute")
def allow_shared_bytes(call: Builtin, frame: Frame, kernel: Any, attribute: int, size: int) -> int:
    call.machine.statics[kernel, "shared bytes"] = size
    return 0


@builtin("cudaLaunchKernel", "cudaLaunchCooperativeKernel")
def launch(call: Builtin, frame: Frame, kernel: Any, *settings: Value) -> int:
    """Each argument is read through its address, with the type of the kernel's parameter."""
    (blocks, block, addresses, shared_bytes, _), memory = settings, call.machine.memory
    arguments = []
    for index, name in enumerate(kernel.parameter_types):
        address = memory.loader("ptr")(addresses, index)
        arguments.append(address if name == "bytes" else memory.loader(name)(address, 0))
    call.machine.launch(kernel, blocks, block, shared_bytes, arguments)
    return 0
