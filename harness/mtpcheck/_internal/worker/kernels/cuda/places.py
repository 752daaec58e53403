"""Turns what can be assigned to into closures: variables, memory, and elements of containers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from mtpcheck._internal.worker.kernels.cuda.machine import Machine
from mtpcheck._internal.worker.kernels.cuda.memory import SIZES, unset_value
from mtpcheck._internal.worker.kernels.cuda.numbers import DTYPES, Array, Value
from mtpcheck._internal.worker.kernels.cuda.threads import Code, Frame, Variable

Node = list[Any]
Setter = Callable[[Frame, Value], None]


class Places(ABC):
    """The variables of one function. One whose address is taken lives in memory."""

    def __init__(self, machine: Machine, function: dict[str, Any]) -> None:
        self.machine = machine
        self._slots = function["slots"]
        self._in_memory = set(_addressed_slots(function["body"]))
        self._may_be_unset: set[int] = set()
        #: Identifies the innermost branch or loop around the code that is being prepared.
        self._branch = object()
        self._branch_of: dict[int, object] = {}

    @abstractmethod
    def expression(self, node: Node) -> Code: ...

    @contextmanager
    def branch(self) -> Iterator[None]:
        """Prepare code that only some of the threads may run."""
        outer, self._branch = self._branch, object()
        yield
        self._branch = outer

    def declarer(self, slot: int) -> Setter:
        """Return the function that makes a variable. It takes None for one without a value."""
        name, type_name = self._slots[slot]["name"], self._slots[slot]["type"]
        memory, self._branch_of[slot] = self.machine.memory, self._branch
        if slot in self._in_memory:
            size, store = SIZES[type_name], memory.storer(type_name)

            def declare_in_memory(frame: Frame, value: Value) -> None:
                address = memory.allocate(size, name, len(frame.threads))
                frame.variables[slot] = Variable(address, frame.threads)
                if value is not None:
                    store(address, 0, value)

            return declare_in_memory

        def declare(frame: Frame, value: Value) -> None:
            if value is None:
                value = unset_value(type_name, memory.filler)
            frame.variables[slot] = Variable(value, frame.threads)

        return declare

    def _declare(self, slot: int, value: Node | None) -> Code:
        evaluate = value and self.expression(value)
        declare = self.declarer(slot)
        if not evaluate:
            self._may_be_unset.add(slot)
            return lambda frame: declare(frame, None)
        return lambda frame: declare(frame, evaluate(frame))

    def _address(self, place: Node) -> Code:
        if place[0] == "variable":
            return self._getter(place[2], "ptr")
        _, type_name, base, index = place
        return self.expression(["offset", base, index, SIZES[type_name]])

    def _load(self, place: Node) -> Code:
        if self._is_register(place):
            get = self._getter(place[2], place[1])
            return self._watched(get, *place[1:]) if place[2] in self._may_be_unset else get
        base, index, load, _ = self._accessors(place)
        return lambda frame: load(base(frame), index(frame))

    def _store(self, place: Node, value: Node) -> Code:
        evaluate = self.expression(value)
        if self._is_register(place):
            assign = self._setter(place[2], place[1])

            def assign_variable(frame: Frame) -> Value:
                assign(frame, result := evaluate(frame))
                return result

            return assign_variable
        base, index, _, store = self._accessors(place)

        def assign_element(frame: Frame) -> Value:
            result = evaluate(frame)
            store(base(frame), index(frame), result)
            return result

        return assign_element

    def modifier(self, place: Node, combine: Any, operand: Code, gives_old: bool) -> Code:
        """Return the code for `place = combine(place, operand)`, which finds the place once."""
        if self._is_register(place):
            get, assign = self._load(place), self._setter(place[2], place[1])

            def modify_variable(frame: Frame) -> Value:
                right = operand(frame)
                assign(frame, new := combine(old := get(frame), right))
                return old if gives_old else new

            return modify_variable
        base, index, load, store = self._accessors(place)

        def modify_element(frame: Frame) -> Value:
            right, where = operand(frame), (base(frame), index(frame))
            store(*where, new := combine(old := load(*where), right))
            return old if gives_old else new

        return modify_element

    def _is_register(self, place: Node) -> bool:
        return place[0] == "variable" and place[2] not in self._in_memory

    def _is_plain_register(self, place: Node) -> bool:
        """Say whether a variable is not in memory, and was given a value when it was declared."""
        return self._is_register(place) and place[2] not in self._may_be_unset

    def _accessors(self, place: Node) -> tuple[Code, Code, Any, Any]:
        """Return the code for a base and an index, and the functions that load and store there."""
        kind, type_name, memory = place[0], place[1], self.machine.memory
        if kind == "variable":
            base, index = self._getter(place[2], "ptr"), self.expression(["const", "i64", 0])
        else:
            base, index = map(self.expression, place[2:])
        if kind == "item":
            return base, index, self._load_item, self._store_item
        return base, index, memory.loader(type_name), memory.storer(type_name)

    def _load_item(self, items: list[Any], index: Value) -> Value:
        if type(index) is Array:
            self.machine.refuse("a container that threads index")
        if not 0 <= index < len(items):
            self.machine.stop(
                "out-of-bounds", f"uses element {index} of {len(items)} in a container"
            )
        return items[index]

    def _store_item(self, items: list[Any], index: Value, value: Value) -> None:
        self.machine.change_container()
        self._load_item(items, index)
        items[index] = value

    def _getter(self, slot: int, type_name: str) -> Code:
        dtype = DTYPES[type_name]

        def get(frame: Frame) -> Value:
            variable = frame.variables[slot]
            threads = variable.threads
            if threads is None or threads is frame.threads:
                return variable.value
            return variable.realign(frame, dtype)

        return get

    def _setter(self, slot: int, type_name: str) -> Setter:
        # In the branch that declares a variable, no thread that is not running can read it again.
        dtype, is_for_all = DTYPES[type_name], self._branch_of.get(slot) is self._branch

        def assign(frame: Frame, value: Value) -> None:
            variable = frame.variables[slot]
            if is_for_all or variable.owners is frame.threads:
                variable.value, variable.rest, variable.is_newer = value, None, True
                variable.threads = frame.threads if type(value) is Array else None
            else:
                variable.assign_some(frame, dtype, value)

        return assign

    def _watched(self, get: Code, type_name: str, slot: int) -> Code:
        """Note each read that gives the value of an uninitialised variable."""
        machine, name = self.machine, self._slots[slot]["name"]

        def get_watched(frame: Frame) -> Value:
            is_unset = (value := get(frame)) == unset_value(type_name, machine.memory.filler)
            if is_unset.any() if type(is_unset) is Array else is_unset:
                machine.suspect(name)
            return value

        return get_watched


def _addressed_slots(node: Any) -> Iterator[int]:
    if isinstance(node, list):
        if len(node) == 2 and node[0] == "address" and node[1][0] == "variable":
            yield node[1][2]
        for part in node:
            yield from _addressed_slots(part)
