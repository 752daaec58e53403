"""Lowers the declaration and initialisation of variables, and gives each local one a slot."""

from abc import abstractmethod
from typing import Any

from mtpcheck._internal.install.cuda_parser import libclang
from mtpcheck._internal.install.cuda_parser.cpp_types import (
    Node,
    UnknownConstructError,
    element_of,
    fields_of,
    is_array,
    is_reference,
    is_scalar,
    name_of,
    referent,
    size_of,
)
from mtpcheck._internal.install.cuda_parser.expressions import (
    Expressions,
    field_of,
    is_place,
    memory,
    shifted,
)
from mtpcheck._internal.install.cuda_parser.libclang import (
    Cursor,
    Type,
    child_of_kind,
    kind_name,
    operands,
)
from mtpcheck._internal.install.cuda_parser.unit import Unit, unique_key


class Variables(Expressions):
    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        #: The name and type of each slot. Slot 0 is `this` in a method.
        self.slots: list[dict[str, Any]] = [{"name": "this", "type": "ptr"}]
        self._declared: dict[int, list[tuple[Cursor, int]]] = {}

    @abstractmethod
    def default_constructed(self, cpp_type: Type, address: Node) -> list[Node]:
        """Return the steps that make a struct, or an array of them, when no value is given."""

    def new_slot(self, name: str, type_name: str) -> int:
        self.slots.append({"name": name, "type": type_name})
        return len(self.slots) - 1

    def slot_for(self, declaration: Cursor) -> int:
        """A slot holds a scalar's value, and the address or the object of anything else."""
        name = name_of(declaration.type) if _holds_value(declaration) else "ptr"
        slot = self.new_slot(declaration.spelling, name)
        self._declared.setdefault(declaration.hash, []).append((declaration, slot))
        return slot

    def declare(self, declaration: Cursor) -> Node:
        if libclang.is_invalid(declaration):
            raise UnknownConstructError(f"the declaration of {declaration.spelling}")
        if libclang.has_global_storage(declaration) == 1 or _is_shared(declaration):
            storage = self._lasting_storage(declaration)
            return ["declare", self.slot_for(declaration), storage]
        initialiser, cpp_type = libclang.initialiser(declaration), declaration.type
        if initialiser is not None:
            value = self.initial_value(initialiser, cpp_type)
        else:
            value = None if is_scalar(cpp_type) else allocation(cpp_type)
        if value and name_of(cpp_type) == "bytes" and not is_reference(cpp_type):
            value = _named(value, declaration.spelling)
        return ["declare", self.slot_for(declaration), value]

    def initial_value(self, cursor: Cursor, cpp_type: Type) -> Node:
        """Return what a variable, parameter or result of this type gets from an expression."""
        if kind_name(cursor) == "INIT_LIST_EXPR" and not is_reference(cpp_type):
            return self.braced(cpp_type, operands(cursor))
        if is_reference(cpp_type):
            return self.bound(cursor, cpp_type)
        return (
            self.value_as(cursor, name_of(cpp_type)) if is_scalar(cpp_type) else self.value(cursor)
        )

    def variable(self, declaration: Cursor) -> Node:
        for known, slot in reversed(self._declared.get(declaration.hash, [])):
            if known == declaration:
                place = ["variable", self.slots[slot]["type"], slot]
                return (
                    place
                    if _holds_value(declaration)
                    else memory(declaration.type, ["load", place])
                )
        if libclang.has_global_storage(declaration) != 1:
            raise UnknownConstructError(f"the variable {declaration.spelling}")
        return memory(declaration.type, self._lasting_storage(declaration))

    def _lasting_storage(self, declaration: Cursor) -> Node:
        """Return the address of a static or shared variable, or its object."""
        name, cpp_type = declaration.spelling, declaration.type
        if _is_shared(declaration):
            is_dynamic = referent(cpp_type).get_size() < 0
            return [
                "shared",
                unique_key(declaration),
                None if is_dynamic else size_of(cpp_type),
                name,
            ]
        definition = declaration.get_definition()
        if definition is None or is_reference(cpp_type):
            raise UnknownConstructError(f"the global variable {name}")
        initialiser = libclang.initialiser(definition)
        value = None if initialiser is None else self.initial_value(initialiser, cpp_type)
        if value and is_scalar(cpp_type):
            value = self.temporary(cpp_type, value)
        size = None if name_of(cpp_type) == "object" else size_of(cpp_type)
        return ["static", unique_key(definition), size, name, value]

    def temporary(self, cpp_type: Type, value: Node) -> Node:
        start, address = self.new_memory(cpp_type)
        return ["sequence", [start, ["store", memory(cpp_type, address), value], address]]

    def new_memory(self, cpp_type: Type, zeroed: bool = False) -> tuple[Node, Node]:
        """Return the step that allocates memory, and an expression for its address."""
        slot = self.new_slot("", "ptr")
        return ["declare", slot, allocation(cpp_type, zeroed)], ["load", ["variable", "ptr", slot]]

    def braced(self, cpp_type: Type, items: list[Cursor]) -> Node:
        if is_scalar(cpp_type):
            name = name_of(cpp_type)
            return self.value_as(items[0], name) if items else ["const", name, 0]
        if name_of(cpp_type) == "object":
            return self._braced_object(cpp_type, items)
        start, address = self.new_memory(cpp_type, zeroed=True)
        if is_array(cpp_type):
            element = element_of(cpp_type)
            parts = [
                (element, memory(element, shifted(address, index * size_of(element))))
                for index in range(len(items))
            ]
            steps = []
        else:
            parts = [(field.type, field_of(address, field)) for field in fields_of(cpp_type)]
            steps = self.default_members(cpp_type, address)
        for (part_type, part), item in zip(parts, items, strict=False):
            if kind_name(item) != "INIT_LIST_EXPR" and is_scalar(item.type) != is_scalar(part_type):
                raise UnknownConstructError("an initialiser that leaves out inner braces")
            steps.append(self.initialise(part, part_type, item))
        return ["sequence", [start, *steps, address]]

    def _braced_object(self, cpp_type: Type, items: list[Cursor]) -> Node:
        if "initializer_list<" not in referent(cpp_type).spelling:
            if len(items) == 1 and name_of(items[0].type) == "object":
                return self.value(items[0])
            raise UnknownConstructError(f"{cpp_type.spelling} in braces")
        element = referent(cpp_type).get_template_argument_type(0)
        values = [self.initial_value(item, element) for item in items]
        return ["builtin", "list.of", "object", None, [name_of(element)] * len(items), values]

    def initialise(self, target: Node, cpp_type: Type, cursor: Cursor) -> Node:
        value = self.initial_value(cursor, cpp_type)
        return ["store", target, value] if is_place(target) else copy(cpp_type, target, value)

    def default_members(self, cpp_type: Type, address: Node) -> list[Node]:
        """Return the steps that give the fields of a struct the values that it declares."""
        steps = []
        for field in fields_of(cpp_type):
            # The length of an array is among the field's expressions too, before the name's end.
            values = [c for c in operands(field) if not _is_array_length(c, field)]
            if (values and "=" in (t.spelling for t in field.get_tokens())) or _is_braced(values):
                steps.append(self.initialise(field_of(address, field), field.type, values[-1]))
            elif not is_scalar(field.type):
                steps += self.default_constructed(field.type, field_of(address, field))
        return steps


def allocation(cpp_type: Type, zeroed: bool = False) -> Node:
    return ["allocate", size_of(cpp_type), zeroed, "a local value"]


def copy(cpp_type: Type, target: Node, source: Node) -> Node:
    return ["copy", target, source, size_of(cpp_type), referent(cpp_type).get_align()]


def _named(value: Node, name: str) -> Node:
    """Give a variable's name to the memory that its initialiser allocates, for messages."""
    first = value[1][0][-1] if value[0] == "sequence" else value
    if isinstance(first, list) and first[:1] == ["allocate"]:
        first[-1] = name
    return value


def _is_array_length(cursor: Cursor, field: Cursor) -> bool:
    return is_array(field.type) and kind_name(cursor) != "INIT_LIST_EXPR"


def _is_braced(values: list[Cursor]) -> bool:
    return bool(values) and kind_name(values[-1]) == "INIT_LIST_EXPR"


def _is_shared(declaration: Cursor) -> bool:
    return child_of_kind(declaration, "CUDASHARED_ATTR") is not None


def _holds_value(declaration: Cursor) -> bool:
    if libclang.has_global_storage(declaration) == 1 or _is_shared(declaration):
        return False
    if kind_name(declaration) == "PARM_DECL" and is_array(declaration.type):
        return False
    return is_scalar(declaration.type) and not is_reference(declaration.type)
