"""Memory, in which every access is checked against its allocation.

    address = (number of the allocation << 40) + (1 << 39) + offset in bytes

So pointers are plain integers, and one that strays a little to either side still names its
allocation. The copies of a variable for each thread or block have addresses that are far apart, for
the same reason. Memory that has not been written holds a filler byte. Loading the filler is only a
suspicion; `program` then calls the function again with another, to see whether the outputs change.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NoReturn, Protocol

import numpy as np

from mtpcheck._internal.worker.fault_record import Site
from mtpcheck._internal.worker.inspection import INSPECTION
from mtpcheck._internal.worker.kernels.cuda import numbers
from mtpcheck._internal.worker.kernels.cuda.numbers import Array, Value

_SHIFT = 40
_ORIGIN = 1 << 39
_OFFSET_BITS = (1 << _SHIFT) - 1
#: Allocations with lower numbers outlast a call. From the second number on, they are strings.
_FIRST_TEMPORARY, _FIRST_STRING = 1 << 16, 1 << 15
#: What becomes of a pointer in a static variable when the allocation loses its address.
_STALE = (_FIRST_TEMPORARY << _SHIFT) + _ORIGIN
#: The widest access of a GPU, in bytes.
_WIDEST = 16
#: A call that goes on after this many accesses out of bounds is stopped.
_MOST_STRAY_ACCESSES = 20_000
#: The `struct` code of the bits in memory, for each type.
_CODES = {name: dtype.char for name, dtype in numbers.DTYPES.items()} | {
    "bool": "B",
    "f16": "H",
    "bf16": "H",
}
SIZES = {name: np.dtype(code).itemsize for name, code in _CODES.items()}


class Reporter(Protocol):
    site: Site

    def report(self, rule: str, problem: str) -> None: ...

    def stop(self, rule: str, problem: str) -> NoReturn: ...

    def suspect(self, name: str) -> None: ...

    def refuse(self, construct: str) -> NoReturn: ...


class Allocation:
    """One buffer. It may hold a copy of a variable for each thread or block."""

    __slots__ = (
        "addresses",
        "arrays",
        "bytes",
        "is_saved",
        "is_static",
        "may_be_unset",
        "name",
        "origin",
        "part",
        "pitch",
        "stride",
        "views",
    )

    def __init__(self, buffer: Any, name: str, may_be_unset: bool = False) -> None:
        self.bytes = memoryview(buffer).cast("B")
        self.name, self.may_be_unset = name, may_be_unset
        #: The size of one copy, and the distance between copies in `bytes` and in addresses. The
        #: last two are 0 if there is only one.
        self.part, self.pitch, self.stride = len(self.bytes), 0, 0
        #: The address of each copy, as `Memory.allocate` has returned them.
        self.addresses: Any = None
        self.is_static = False
        #: Whether its content from before this call needs no saving, or has been saved.
        self.is_saved = False
        #: The address of the caller's memory, which several allocations may be views of.
        self.origin = 0
        self.views: dict[str, Any] = {}
        self.arrays: dict[str, Any] = {}

    def view(self, code: str) -> Any:
        """Return a view that gives Python numbers. For one element, it is faster than NumPy."""
        size = np.dtype(code).itemsize
        whole = self.bytes[: len(self.bytes) // size * size]
        self.views[code] = view = whole.cast(code) if whole else ()  # type: ignore[call-overload]
        return view

    def array(self, code: str) -> Any:
        size = np.dtype(code).itemsize
        self.arrays[code] = array = np.frombuffer(self.bytes, code, len(self.bytes) // size)
        return array


class Memory:
    def __init__(self, reporter: Reporter) -> None:
        self.filler, self.may_be_misaligned = 0, False
        self._reporter = reporter
        self._table: dict[int, Allocation] = {}
        self._lasting: dict[int, Allocation] = {}
        self._strings: dict[int, Allocation] = {}
        self._saved: list[tuple[Allocation, bytes]] = []
        self._next_number, self._stray_accesses = _FIRST_TEMPORARY, 0
        self.loader, self.storer = cache(self._loader), cache(self._storer)
        self.string = cache(self._string)

    def begin_call(self, filler: int) -> None:
        self.filler, self._next_number, self._stray_accesses = filler, _FIRST_TEMPORARY, 0
        self.may_be_misaligned = False
        self._table.clear()
        self._table.update(self._strings)
        self._table.update(self._lasting)
        for allocation, _ in self._saved:
            allocation.is_saved = False
        self._saved = []

    def end_call(self) -> None:
        """Mark the pointers in static variables whose numbers the next call will use again."""
        for allocation, _ in self._saved:
            if allocation.is_static:
                words = allocation.array("l")
                owners = words >> _SHIFT
                is_temporary = (owners > _FIRST_TEMPORARY) & (owners <= self._next_number)
                is_near = abs(words - (owners << _SHIFT) - _ORIGIN) < 1 << 32
                words[is_temporary & is_near] = _STALE

    def changes(self) -> list[tuple[Allocation, bytes]]:
        """Return each older allocation that this call has written to, with its earlier content."""
        return self._saved

    def lasting(self) -> list[Allocation]:
        return list(self._lasting.values())

    def lasting_table(self) -> dict[int, Allocation]:
        return dict(self._lasting)

    def restore_lasting(self, table: dict[int, Allocation]) -> None:
        self._lasting = dict(table)

    def fresh(self, size: int, name: str, zeroed: bool = False) -> Allocation:
        buffer = bytearray(size) if zeroed else bytearray([self.filler]) * size
        return Allocation(buffer, name, may_be_unset=not zeroed)

    def map(self, allocation: Allocation, lasting: bool = False) -> int:
        """Give an allocation an address for this call, or for all later ones too."""
        if lasting:
            number = max(self._lasting, default=0) + 1
            if number >= _FIRST_STRING:
                self._reporter.refuse(f"how to keep more than {number - 1:,} allocations")
            self._lasting[number] = allocation
        else:
            number = self._next_number = self._next_number + 1
        self._table[number] = allocation
        return (number << _SHIFT) + _ORIGIN

    def allocate(self, size: int, name: str, copies: int = 1, zeroed: bool = False) -> Value:
        """Return the address of memory for this call, or an array with that of each copy."""
        if copies == 1:
            allocation, stride = self.fresh(size, name, zeroed), 0
        else:
            pitch, stride = -(-size // 8) * 8, _ORIGIN >> copies.bit_length()
            allocation = self.fresh(pitch * copies, name, zeroed)
            allocation.part, allocation.pitch, allocation.stride = size, pitch, stride
        allocation.is_saved = True
        address = self.map(allocation)
        if not stride:
            return address
        allocation.addresses = np.arange(address, address + stride * copies, stride)
        return allocation.addresses

    def allocate_static(self, size: int, name: str) -> int:
        allocation = self.fresh(size, name, zeroed=True)
        allocation.is_static = True
        return self.map(allocation, lasting=True)

    def _string(self, text: bytes) -> int:
        """Return the address of a constant string, which is the same in every call."""
        number = _FIRST_STRING + len(self._strings)
        allocation = Allocation(bytearray(text + b"\0"), "a string")
        self._table[number] = self._strings[number] = allocation
        return (number << _SHIFT) + _ORIGIN

    def free(self, address: int) -> None:
        self._lasting.pop(address >> _SHIFT, None)
        self._table.pop(address >> _SHIFT, None)

    def span(self, address: int, size: int, writes: bool) -> memoryview:
        """Return the bytes at an address. Of a range that is out of bounds, return the rest."""
        allocation, verb = self._allocation(address), "writes" if writes else "reads"
        start, within = _position(allocation, address)
        if size < 0 or start < 0 or within < 0 or within + size > allocation.part:
            where = f"byte {within} of {allocation.name}, which has {allocation.part}"
            self._stray(f"{verb} {size} bytes from {where}")
            size = 0 if min(start, within) < 0 else max(0, min(size, allocation.part - within))
        content = allocation.bytes[start : start + size]
        if writes and not allocation.is_saved:
            self._save(allocation)
        elif not writes and allocation.may_be_unset and self.filler in bytes(content):
            self._reporter.suspect(allocation.name)
        return content

    def text(self, address: int) -> bytes:
        allocation = self._allocation(address)
        room = max(1, allocation.part - _position(allocation, address)[1])
        return bytes(self.span(address, room, False)).partition(b"\0")[0]

    def copy(self, target: Value, source: Value, size: int, alignment: int) -> None:
        """Copy a struct for each thread, in the widest words that its alignment allows."""
        is_vector = self.may_be_misaligned and alignment >= _WIDEST
        if is_vector and is_misaligned(target | source, _WIDEST):
            self._reporter.stop("crash", f"copies {size} bytes at a misaligned address")
        name = f"u{8 * min(alignment, 8)}"
        count = size // SIZES[name]
        words: Value = np.arange(count)
        if count == 1:
            words = 0
        elif Array in (type(target), type(source)):
            if type(target) is not type(source):
                target, source = np.broadcast_arrays(target, source)
            words = np.tile(words, len(target))
            target, source = target.repeat(count), source.repeat(count)
        self.storer(name)(target, words, self.loader(name)(source, words))

    def _allocation(self, address: int) -> Allocation:
        try:
            return self._table[address >> _SHIFT]
        except KeyError:
            if address >> _SHIFT == _STALE >> _SHIFT:
                self._reporter.refuse("a pointer from an earlier call")
            kind = "a null" if abs(address) < _ORIGIN else "an invalid"
            self._reporter.stop("out-of-bounds", f"follows {kind} pointer")

    def _save(self, allocation: Allocation) -> None:
        if INSPECTION.before_write:  # It stays unsaved, so that its next write comes here too.
            INSPECTION.before_write(self._reporter.site)
            if any(saved is allocation for saved, _ in self._saved):
                return
        allocation.is_saved = not INSPECTION.before_write
        self._saved.append((allocation, bytes(allocation.bytes)))

    def _stray(self, problem: str) -> None:
        self._stray_accesses += 1
        if self._stray_accesses > _MOST_STRAY_ACCESSES:
            self._reporter.stop("out-of-bounds", problem)
        self._reporter.report("out-of-bounds", problem)

    def _locator(self, size: int, verb: str) -> Callable[[Value, Value], tuple[Any, Value]]:
        """Return a function that finds an allocation and the indices in it, or else two Nones.

        For arrays, the Nones only say that the threads must be taken in parts.
        """
        table, shift = self._table, size.bit_length() - 1

        def locate(base: Value, index: Value) -> tuple[Any, Value]:
            first = base.item(0) if type(base) is Array else base
            number = first >> _SHIFT
            allocation = table.get(number) or self._allocation(first)
            if first is base and type(index) is int:  # Most accesses are to the first or only copy.
                offset = (base & _OFFSET_BITS) - _ORIGIN
                found = (offset >> shift) + index
                if 0 <= found < allocation.part >> shift and not offset & (size - 1):
                    return allocation, found
            is_own_copy = base is allocation.addresses and type(index) is not Array
            if is_own_copy and 0 <= index < allocation.part >> shift:
                pitch = allocation.pitch >> shift
                return allocation, np.arange(index, index + pitch * len(base), pitch)
            if first & (size - 1) or (self.may_be_misaligned and is_misaligned(base, size)):
                self._reporter.stop("crash", f"{verb} {size} bytes at a misaligned address")
            start = (number << _SHIFT) + _ORIGIN
            if type(base) is Array or base != start:
                offset = (base - start) >> shift
                index = offset + index if type(index) is Array or index else offset
            count, stride = allocation.part >> shift, allocation.stride >> shift
            end, within = len(allocation.bytes) >> shift, index
            if stride:
                within, index = index & (stride - 1), index >> stride.bit_length() - 1
                index *= allocation.pitch >> shift  # This array is new, so it may be changed.
                index += within
            if type(index) is Array:
                if index.item(index.argmin()) < 0 or index.item(index.argmax()) >= end:
                    return None, None
                if stride and within.item(within.argmax()) >= count:
                    return None, None
            elif not 0 <= index < end or within >= count:
                if stride and within > stride // 2:  # The index is counted from the nearest copy.
                    within -= stride
                self._stray(f"{verb} element {within} of {allocation.name}, which has {count}")
                return None, None
            return allocation, index

        return locate

    def _parts(self, base: Array, index: Array, size: int) -> Iterator[Any]:
        """Split the threads of an access that cannot be made at once. A part is a mask or a thread.

        If they all use one tensor, one of those that miss it stands for the others.
        """
        number, allocation = base.item(0) >> _SHIFT, self._allocation(base.item(0))
        if (elsewhere := base >> _SHIFT != number).any():
            yield from (~elsewhere, elsewhere)
            return
        if allocation.stride:
            yield from range(len(base))
            return
        elements = (base - (number << _SHIFT) - _ORIGIN) // size + index
        inside = (elements >= 0) & (elements < len(allocation.bytes) // size)
        if inside.any():
            yield inside
        self._stray_accesses += len(base) - int(inside.sum()) - 1
        yield int(inside.argmin())

    def _loader(self, name: str) -> Callable[[Value, Value], Value]:
        """Return the function for `base[index]`. A read that is out of bounds gives 0."""
        code, locate, decode = (
            _CODES[name],
            self._locator(SIZES[name], "reads"),
            _DECODERS.get(name),
        )
        zero, suspect = numbers.DTYPES[name].type(0).item(), self._reporter.suspect

        def load(base: Value, index: Value) -> Value:
            allocation, found = locate(base, index)
            if allocation is None:
                if Array not in (type(base), type(index)):
                    return zero
                base, index = np.broadcast_arrays(base, index)
                values = np.zeros(len(base), numbers.DTYPES[name])
                for part in self._parts(base, index, SIZES[name]):
                    values[part] = load(_select(base, part), _select(index, part))
                return values
            if type(found) is Array:
                array = allocation.arrays.get(code)
                value = (allocation.array(code) if array is None else array)[found]
                if allocation.may_be_unset and np.count_nonzero(
                    value == _filled(code, self.filler)
                ):
                    suspect(allocation.name)
            else:
                value = (allocation.views.get(code) or allocation.view(code))[found]
                if allocation.may_be_unset and value == _filled(code, self.filler):
                    suspect(allocation.name)
            return decode(value) if decode else value

        return load

    def _storer(self, name: str) -> Callable[[Value, Value, Value], None]:
        """Return the function for `base[index] = value`. A write out of bounds is dropped."""
        code, locate, encode = (
            _CODES[name],
            self._locator(SIZES[name], "writes"),
            _ENCODERS.get(name),
        )

        def store(base: Value, index: Value, value: Value) -> None:
            allocation, found = locate(base, index)
            if allocation is None:
                if Array in (type(base), type(index)):
                    base, index = np.broadcast_arrays(base, index)
                    for part in self._parts(base, index, SIZES[name]):
                        store(_select(base, part), _select(index, part), _select(value, part))
                return
            if not allocation.is_saved:
                self._save(allocation)
            if encode:
                value = encode(value)
            if type(found) is Array:
                array = allocation.arrays.get(code)
                (allocation.array(code) if array is None else array)[found] = value
            else:  # Of several threads that write to one address, the last one wins.
                view = allocation.views.get(code) or allocation.view(code)
                view[found] = value.item(-1) if type(value) is Array else value

        return store


def _position(allocation: Allocation, address: int) -> tuple[int, int]:
    """Return where an address is in the allocation's bytes, and where in the nearest copy."""
    offset, stride = (address & _OFFSET_BITS) - _ORIGIN, allocation.stride
    if not stride:
        return offset, offset
    copy = (offset + stride // 2) // stride
    within = offset - copy * stride
    start = copy * allocation.pitch + within
    return start if start <= len(allocation.bytes) else -1, within


def _select(value: Value, part: Any) -> Value:
    if type(value) is not Array:
        return value
    return value[part] if type(part) is Array else value.item(part)


def is_misaligned(address: Value, alignment: int) -> bool:
    bits = np.bitwise_or.reduce(address) if type(address) is Array else address
    return type(bits) in (int, np.int64) and bool(bits & (alignment - 1))


def each_thread(*values: Value) -> "zip[tuple[Any, ...]]":
    """Yield the values of each thread as Python numbers. At least one of them is an array."""
    count = max(len(value) for value in values if type(value) is Array)
    columns = [value.tolist() if type(value) is Array else [value] * count for value in values]
    return zip(*columns, strict=True)


@cache
def _filled(code: str, filler: int) -> Any:
    return np.frombuffer(bytes([filler]) * 8, code).item(0)


def unset_value(name: str, filler: int) -> Value:
    """Return the value of a variable that has not been initialised."""
    bits = _filled(_CODES[name], filler)
    return _DECODERS[name](bits) if name in _DECODERS else bits


_DECODERS: dict[str, numbers.Unary] = {
    "bool": lambda bits: bits != 0,
    "f16": lambda bits: numbers.through_array(lambda x: x.view("e").astype("f"), "u16", bits),
    "bf16": lambda bits: numbers.through_array(numbers.from_bfloat16_bits, "u16", bits),
}
_ENCODERS: dict[str, numbers.Unary] = {
    "f16": lambda value: numbers.through_array(lambda x: x.astype("e").view("H"), "f32", value),
    "bf16": lambda value: numbers.through_array(numbers.bfloat16_bits, "f32", value),
}
