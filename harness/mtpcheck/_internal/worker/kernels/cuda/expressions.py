"""Turns lowered expressions into closures. Each kind of node has the method of its name."""

from abc import abstractmethod
from typing import Any

import numpy as np

from mtpcheck._internal.worker.kernels.cuda import numbers
from mtpcheck._internal.worker.kernels.cuda.library import BUILTINS, Builtin
from mtpcheck._internal.worker.kernels.cuda.machine import Callee
from mtpcheck._internal.worker.kernels.cuda.memory import is_misaligned
from mtpcheck._internal.worker.kernels.cuda.numbers import DTYPES, Array, Value
from mtpcheck._internal.worker.kernels.cuda.places import Node, Places
from mtpcheck._internal.worker.kernels.cuda.threads import Code, Frame, select, split


class Expressions(Places):
    #: The source file whose function this is. Each has its own variables of internal linkage.
    file: str

    @abstractmethod
    def callee(self, node: Node) -> Callee:
        """Return the function that a "function" or "external" node names."""

    def expression(self, node: Node) -> Code:
        code: Code = getattr(self, f"_{node[0]}")(*node[1:])
        return code

    def _const(self, type_name: str, value: Value) -> Code:
        number = _constant(["const", type_name, value])
        return lambda frame: number

    def _string(self, text: str) -> Code:
        """Each character of `text` is one byte."""
        address_of, content = self.machine.memory.string, text.encode("latin-1")
        return lambda frame: address_of(content)

    def _unknown(self, construct: str) -> Code:
        return lambda frame: self.machine.refuse(construct)

    def _coordinate(self, name: str, axis: int) -> Code:
        return lambda frame: frame.grid.coordinate(name, axis, frame.threads)

    def _sequence(self, nodes: list[Node]) -> Code:
        steps = list(map(self.expression, nodes))
        if len(steps) == 1:
            return steps[0]

        def run(frame: Frame) -> Value:
            result = None
            for step in steps:
                result = step(frame)
            return result

        return run

    # Arithmetic

    def _computing_with(self, type_name: str, function: Any) -> Any:
        """Guard a function that computes with 16-bit floats. See `Machine.halves_are_opaque`."""
        if type_name not in numbers.HALVES:
            return function

        def guarded(*values: Value) -> Value:
            if self.machine.halves_are_opaque:
                self.machine.refuse(self.machine.halves_are_opaque)
            return function(*values)

        return guarded

    def _converter(self, source: str, target: str) -> Any:
        convert = self._computing_with(source, numbers.conversion(source, target))
        return self._computing_with(target, convert)

    def _cast(self, source: str, target: str, operand: Node) -> Code:
        if (number := _constant(["cast", source, target, operand])) is not None:
            return lambda frame: number
        convert, evaluate = self._converter(source, target), self.expression(operand)
        if numbers.is_widening(source, target):
            dtype = DTYPES[target]

            def widen(frame: Frame) -> Value:
                value = evaluate(frame)
                return value.astype(dtype, copy=False) if type(value) is Array else value

            return widen
        return lambda frame: convert(evaluate(frame))

    def _unary(self, sign: str, type_name: str, operand: Node) -> Code:
        apply = self._computing_with(type_name, numbers.unary(sign, type_name))
        evaluate = self.expression(operand)
        return lambda frame: apply(evaluate(frame))

    def _binary(self, sign: str, type_name: str, left: Node, right: Node) -> Code:
        return self._apply(numbers.binary(sign, type_name), type_name, left, right)

    def _compare(self, sign: str, type_name: str, left: Node, right: Node) -> Code:
        return self._apply(numbers.COMPARISONS[sign], type_name, left, right)

    def _apply(self, function: Any, type_name: str, left: Node, right: Node) -> Code:
        apply, first = self._computing_with(type_name, function), self.expression(left)
        if (number := _constant(right)) is not None:
            return lambda frame: apply(first(frame), number)
        second = self.expression(right)
        return lambda frame: apply(first(frame), second(frame))

    def _offset(self, base: Node, index: Node, step: int) -> Code:
        start = self.expression(base)
        if (number := _constant(index)) is not None:
            size = number * step
            return (lambda frame: start(frame) + size) if size else start
        count, wrap = self.expression(index), numbers.normaliser("ptr")

        def run(frame: Frame) -> Value:
            address, size = start(frame), count(frame) * step
            return address + size if type(size) is Array else wrap(address + wrap(size))

        return run

    def _aligned(self, alignment: int, pointer: Node) -> Code:
        """Only a cast can misalign a pointer, so accesses are checked in full only after one."""
        memory, evaluate = self.machine.memory, self.expression(pointer)

        def run(frame: Frame) -> Value:
            if is_misaligned(address := evaluate(frame), alignment):
                memory.may_be_misaligned = True
            return address

        return run

    def _update(self, place: Node, sign: str, type_name: str, right: Node, gives_old: bool) -> Code:
        combine = apply = self._computing_with(type_name, numbers.binary(sign, type_name))
        if place[1] != type_name:
            widen, narrow = (
                self._converter(place[1], type_name),
                self._converter(type_name, place[1]),
            )

            def combine(old: Value, operand: Value) -> Value:
                return narrow(apply(widen(old), operand))

        return self.modifier(place, combine, self.expression(right), gives_old)

    # Expressions that only some threads evaluate

    def _and(self, left: Node, right: Node) -> Code:
        return self._short_circuit(left, right, decided_by=False)

    def _or(self, left: Node, right: Node) -> Code:
        return self._short_circuit(left, right, decided_by=True)

    def _short_circuit(self, left: Node, right: Node, decided_by: bool) -> Code:
        first = self.expression(left)
        with self.branch():
            second = self.expression(right)

        def run(frame: Frame) -> Value:
            result = first(frame)
            if type(result) is not Array:
                return result if result == decided_by else second(frame)
            threads, is_open = frame.threads, ~result if decided_by else result
            count = numbers.count_true(is_open)
            if count in (0, len(threads)):
                return second(frame) if count else decided_by
            frame.threads, result = threads[is_open], result.copy()
            result[is_open] = second(frame)
            frame.threads = threads
            return result

        return run

    def _select(self, type_name: str, condition: Node, *branches: Node) -> Code:
        test = self.expression(condition)
        with self.branch():
            if_true, if_false = map(self.expression, branches)
        dtype = np.dtype(object) if type_name == "void" else DTYPES.get(type_name, DTYPES["ptr"])

        def run(frame: Frame) -> Value:
            threads, chosen = frame.threads, test(frame)
            takers, others = split(threads, chosen)
            if takers is None or others is None:
                return if_false(frame) if takers is None else if_true(frame)
            if type_name == "object":
                self.machine.refuse("a choice between objects in which threads differ")
            result = np.empty(len(threads), dtype)
            frame.threads = takers
            result[chosen] = if_true(frame)
            frame.threads = others
            result[~chosen] = if_false(frame)
            frame.threads = threads
            return result

        return run

    # Storage

    def _allocate(self, size: int, zeroed: bool, name: str) -> Code:
        allocate = self.machine.memory.allocate
        return lambda frame: allocate(size, name, len(frame.threads), zeroed)

    def _copy(self, target: Node, source: Node, size: int, alignment: int) -> Code:
        memory, find_source = self.machine.memory, self.expression(source)
        find_target = self.expression(target)

        def run(frame: Frame) -> Value:
            origin, address = find_source(frame), find_target(frame)
            memory.copy(address, origin, size, alignment)
            return address

        return run

    def _shared(self, key: str, size: int | None, name: str) -> Code:
        """All arrays without a size are the one whose size the launch gives."""
        machine, shared_key = self.machine, None if size is None else key

        def run(frame: Frame) -> Value:
            if shared_key not in machine.shared:
                length = machine.dynamic_shared_bytes if size is None else size
                machine.shared[shared_key] = machine.memory.allocate(
                    length, name, frame.grid.block_count
                )
            addresses = machine.shared[shared_key]
            if type(addresses) is not Array:
                return addresses
            found = addresses[select(frame.grid.block_numbers, frame.threads)]
            return found if type(found) is Array else int(found)

        return run

    def _static(
        self, key: str, is_for_all_files: bool, size: int | None, name: str, value: Node | None
    ) -> Code:
        """`value` fills the variable's memory. If there is no `size`, it gives an object."""
        machine, memory = self.machine, self.machine.memory
        initial = value and self.expression(value)
        unique = key if is_for_all_files else (self.file, key)

        def run(frame: Frame) -> Value:
            if unique not in machine.statics:
                if size is not None:
                    machine.statics[unique] = memory.allocate_static(size, name)
                try:
                    result = initial(frame) if initial else None
                except BaseException:  # The next use tries again.
                    machine.statics.pop(unique, None)
                    raise
                machine.statics.setdefault(unique, result)
            return machine.statics[unique]

        return run

    # Calls

    def _function(self, key: str) -> Code:
        callee = self.callee(["function", key])
        return lambda frame: callee

    def _external(self, name: str, symbol: str) -> Code:
        callee = self.callee(["external", name, symbol])
        return lambda frame: callee

    def _call(self, type_name: str, function: Node, arguments: list[Node]) -> Code:
        find, parts = self.expression(function), list(map(self.expression, arguments))
        dtype, machine = DTYPES.get(type_name, DTYPES["ptr"]), self.machine

        def run(frame: Frame) -> Value:
            returned = find(frame).run(frame.grid, frame.threads, [part(frame) for part in parts])
            if type_name == "void":
                return None
            if len(returned) == 1 and len(returned[0][0]) == len(frame.threads):
                return returned[0][1]
            if sum(len(threads) for threads, _ in returned) < len(frame.threads):
                machine.stop("crash", "calls a function that ends without returning its value")
            if type_name == "object":
                machine.refuse("a function that returns objects in which threads differ")
            result = np.empty(frame.grid.size, dtype)
            for threads, value in returned:
                result[threads] = value
            return result[frame.threads]

        return run

    def _launch(self, kernel: Node, settings: list[Node], arguments: list[Node]) -> Code:
        first = list(map(self.expression, [kernel, *settings]))
        parts, launch = list(map(self.expression, arguments)), self.machine.launch

        def run(frame: Frame) -> None:
            function, blocks, block, shared_bytes = (part(frame) for part in first)
            launch(function, blocks, block, shared_bytes, [part(frame) for part in parts])

        return run

    def _builtin(
        self, name: str, result: str, pointee: str | None, types: list[str], arguments: list[Node]
    ) -> Code:
        if name not in BUILTINS:
            return self._unknown(f"the function {name}")
        function = self._computing_with(result, BUILTINS[name])
        builtin = Builtin(self.machine, result, pointee, types)
        parts = list(map(self.expression, arguments))
        if len(parts) == 1:  # Such as `tensor.data<int>()`, which launchers are full of.
            (only,) = parts
            return lambda frame: function(builtin, frame, only(frame))
        return lambda frame: function(builtin, frame, *[part(frame) for part in parts])


def _constant(node: Node) -> Value:
    """Return the value of a literal, or of a conversion of one, and otherwise None."""
    if node[0] == "const":
        source = "f64" if isinstance(node[2], float) else "i64"
        return numbers.conversion(source, node[1])(node[2])
    if node[0] == "cast" and node[2] not in numbers.HALVES:
        number = _constant(node[3])
        return None if number is None else numbers.conversion(node[1], node[2])(number)
    return None
