"""Remembers what small calls did, because a search makes the same ones again and again.

A call is known by all that it can read: its function, its arguments with their whole allocations,
static memory, and the environment variables that it asked for.
"""

import hashlib
import marshal
import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from mtpcheck._internal.worker.fault_record import Fault
from mtpcheck._internal.worker.kernels.cuda.library.tensors import Tensor, tensors_in
from mtpcheck._internal.worker.kernels.cuda.machine import Machine
from mtpcheck._internal.worker.kernels.cuda.memory import Allocation
from mtpcheck._internal.worker.kernels.cuda.numbers import Value

#: A call with more memory than this is rarely repeated, and slow to hash.
_MOST_BYTES_OF_A_CALL = 1 << 18
_MOST_BYTES_KEPT = 1 << 26
_BYTES_OF_AN_ENTRY = 4096


@dataclass(frozen=True)
class Effects:
    """What a call did apart from its writes. Its result's tensors must only be read."""

    result: Value
    faults: list[Fault]
    probes: dict[str, None]


@dataclass(frozen=True)
class _Entry:
    effects: Effects
    #: The content of each argument that the call wrote to, by its index among the tensors.
    written: list[tuple[int, bytes]]
    environment: dict[bytes, bytes | None]


class CallCache:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._entries: dict[Hashable, _Entry] = {}
        self._size = 0

    def key(self, function: object, arguments: Sequence[Value]) -> Hashable | None:
        """Return None for a call that is not to be remembered."""
        machine, allocations = self._machine, list[Allocation]()
        described = _described(arguments, allocations)
        memory = [allocation.bytes for allocation in (*allocations, *machine.memory.lasting())]
        sizes = list(map(len, memory))
        if sum(sizes) > _MOST_BYTES_OF_A_CALL:
            return None
        if machine.messages or any(type(value) is not int for value in machine.statics.values()):
            return None
        # Later versions of this format also record which objects are shared.
        digest = hashlib.sha256(b"".join([marshal.dumps((described, sizes), 2), *memory]))
        # Arguments that share memory behave differently from equal ones that do not.
        origins = [allocation.origin or id(allocation) for allocation in allocations]
        sharing = len(set(origins)) < len(origins) and tuple(map(origins.index, origins))
        statics = tuple(machine.statics.items())
        return function, digest.digest(), sharing, statics, machine.halves_are_opaque

    def repeat(self, key: Hashable, arguments: Sequence[Value]) -> Effects | None:
        """Make a remembered call's writes again, and return its other effects."""
        entry = self._entries.get(key)
        if entry is None or any(os.environb.get(k) != v for k, v in entry.environment.items()):
            return None
        allocations = _allocations(arguments)
        for index, content in entry.written:
            allocations[index].bytes[:] = content
        return entry.effects

    def remember(
        self,
        key: Hashable,
        arguments: Sequence[Value],
        changed: list[Allocation],
        effects: Effects,
    ) -> None:
        """Keep a call that has changed nothing but its arguments and its own results."""
        results = tensors_in([effects.result])
        if not all(tensor.is_new for tensor in results):
            return
        allocations = enumerate(_allocations(arguments))
        written = [(index, bytes(each.bytes)) for index, each in allocations if each in changed]
        self._size += _BYTES_OF_AN_ENTRY + sum(len(content) for _, content in written)
        self._size += sum(len(tensor.content()) for tensor in results)
        if self._size > _MOST_BYTES_KEPT:
            self._entries, self._size = {}, 0
        self._entries[key] = _Entry(effects, written, self._machine.environment_read)


def _allocations(arguments: Sequence[Value]) -> list[Allocation]:
    return [tensor.allocation for tensor in tensors_in(arguments) if tensor.allocation]


def _described(values: Sequence[Value], allocations: list[Allocation]) -> list[Any]:
    """Return the arguments as plain data, and add their memory to `allocations`."""
    described = list(values)
    for index, value in enumerate(values):
        if type(value) is Tensor:
            described[index] = (*value.shape, value.dtype, value.offset, not value.allocation)
            if value.allocation:
                allocations.append(value.allocation)
        elif type(value) is list:
            described[index] = _described(value, allocations)
    return described
