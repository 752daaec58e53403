"""Lowers the declaration of variables, and gives each local one a slot."""

from abc import abstractmethod
from typing import Any

from clang.cindex import LinkageKind

from mtpcheck._internal.install.cuda_parser import libclang
from mtpcheck._internal.install.cuda_parser.cpp_types import (
    Node,
    UnknownConstructError,
    element_of,
    is_array,
    is_reference,
    is_scalar,
    name_of,
    referent,
    size_of,
    value_name,
)
from mtpcheck._internal.install.cuda_parser.expressions import (
    field_of,
    is_lvalue,
    memory,
    shifted,
    takes_temporaries,
    unwrapped,
)
from mtpcheck._internal.install.cuda_parser.initialisers import (
    Initialisers,
    allocation,
    first_allocation,
)
from mtpcheck._internal.install.cuda_parser.libclang import (
    Cursor,
    Identity,
    child_of_kind,
    kind_name,
)
from mtpcheck._internal.install.cuda_parser.records import fields_of
from mtpcheck._internal.install.cuda_parser.unit import Unit


class Variables(Initialisers):
    def __init__(self, unit: Unit, function: Cursor) -> None:
        self.unit, self.function = unit, function
        #: The name and type of each slot. Slot 0 is `this` in a method.
        self.slots: list[dict[str, Any]] = [{"name": "this", "type": "ptr"}]
        self.this = ["load", ["variable", "ptr", 0]]
        #: What each local name stands for: a scalar's place, or the value of anything else.
        self.meanings: dict[Identity, Node] = {}
        #: What the hidden iterator of each range-based `for` points to.
        self.iterators: dict[Identity, Node] = {}

    @abstractmethod
    def construct(self, cursor: Cursor, is_cleared: bool) -> Node:
        """Lower the call of a constructor, in memory that is cleared first or not."""

    def new_slot(self, name: str, type_name: str) -> int:
        self.slots.append({"name": name, "type": type_name})
        return len(self.slots) - 1

    def kept(self, value: Node, type_name: str = "ptr") -> tuple[Node, Node]:
        slot = self.new_slot("", type_name)
        return ["declare", slot, value], ["load", ["variable", type_name, slot]]

    def slot_for(self, declaration: Cursor) -> int:
        """Give a variable a slot, which holds a scalar's value, or else an address or an object."""
        holds_value = _holds_value(declaration)
        name = value_name(declaration.type) if holds_value else "ptr"
        place = ["variable", name, slot := self.new_slot(declaration.spelling, name)]
        meaning = place if holds_value else memory(declaration.type, ["load", place])
        self.meanings[Identity(declaration)] = meaning
        return slot

    def variable(self, declaration: Cursor) -> Node:
        if meaning := self.meanings.get(Identity(declaration)):
            return meaning
        if libclang.has_global_storage(declaration) != 1 or _is_local(declaration):
            raise UnknownConstructError(f"the variable {declaration.spelling}")
        _refuse_order_of_globals(declaration)
        return memory(declaration.type, self._lasting_storage(declaration))

    def current_element(self, iterator: Cursor) -> Node | None:
        name = unwrapped(iterator) if self.iterators else iterator
        is_name = kind_name(name) == "DECL_REF_EXPR" and name.referenced is not None
        return self.iterators.get(Identity(name.referenced)) if is_name else None

    def declare(self, declaration: Cursor) -> Node:
        if libclang.is_invalid(declaration):
            raise UnknownConstructError(f"the declaration of {declaration.spelling}")
        if _is_lasting(declaration):
            storage = self._lasting_storage(declaration)
            return ["declare", self.slot_for(declaration), storage]
        if (steps := self._declare_name_of_item(declaration)) is not None:
            return steps
        value, cpp_type = self._first_value(declaration), declaration.type
        if value is None and not is_scalar(cpp_type):
            value = allocation(cpp_type)
        if value and name_of(cpp_type) == "bytes" and not is_reference(cpp_type):
            value = _named(value, declaration.spelling)
        step = ["declare", self.slot_for(declaration), value]
        if kind_name(declaration) == "UNEXPOSED_DECL":
            self._bind_names(declaration)
        return step

    def _first_value(self, declaration: Cursor) -> Node | None:
        initialiser, cpp_type = libclang.initialiser(declaration), declaration.type
        if initialiser is None:
            return None
        inner = unwrapped(initialiser)
        called = inner.referenced if kind_name(inner) == "CALL_EXPR" else None
        if called and is_reference(cpp_type) and _gives_copy_of_reference(called):
            raise UnknownConstructError(f"a reference to the result of {called.spelling}")
        is_struct = called and kind_name(called) == "CONSTRUCTOR" and name_of(cpp_type) == "bytes"
        # `T x;` leaves a struct's memory uninitialised, whereas `T x = T();` clears it.
        if is_struct and not libclang.has_written_initialiser(declaration):
            return self.construct(inner, is_cleared=False)
        return self.initial_value(initialiser, cpp_type)

    def _declare_name_of_item(self, declaration: Cursor) -> Node | None:
        """Lower a reference to a container's element, or return None for any other declaration.

        Such an element has no address, so the reference stores the container and the index.
        """
        cpp_type = declaration.type
        if not is_reference(cpp_type) or not is_scalar(cpp_type):
            return None
        initialiser = libclang.initialiser(declaration)
        if initialiser is None or (takes_temporaries(cpp_type) and not is_lvalue(initialiser)):
            return None
        if kind_name(unwrapped(initialiser)) not in ("CALL_EXPR", "UNARY_OPERATOR"):
            return None
        place = self.place(initialiser)
        if place[0] != "item":
            return None
        (keep_items, items), (keep_index, index) = self.kept(place[2]), self.kept(place[3], "i64")
        self.meanings[Identity(declaration)] = ["item", place[1], items, index]
        return ["sequence", [keep_items, keep_index]]

    def _bind_names(self, binding: Cursor) -> None:
        """Bind the names `a` and `b` of the structured binding `auto [a, b] = value`."""
        names = [c for c in binding.get_children() if kind_name(c) == "UNEXPOSED_DECL"]
        cpp_type, address = binding.type, self.variable(binding)
        if is_array(cpp_type) and is_reference(cpp_type):
            element = element_of(cpp_type)
            offsets = range(0, size_of(cpp_type), size_of(element))
            parts = [memory(element, shifted(address, offset)) for offset in offsets]
        elif name_of(cpp_type) == "bytes" and not is_array(cpp_type):
            parts = [field_of(address, field, cpp_type) for field in fields_of(cpp_type)]
        else:
            raise UnknownConstructError(f"a structured binding of {cpp_type.spelling}")
        self.meanings.update(zip(map(Identity, names), parts, strict=True))

    def _lasting_storage(self, declaration: Cursor) -> Node:
        """Return the address of a static or shared variable, or its object."""
        name, cpp_type = declaration.spelling, declaration.type
        if _is_shared(declaration):
            size = None if referent(cpp_type).get_size() < 0 else size_of(cpp_type)
            return ["shared", self._key_of(declaration), size, name]
        definition = declaration.get_definition()
        if definition is None or is_reference(cpp_type):
            raise UnknownConstructError(f"the global variable {name}")
        cpp_type, initialiser = definition.type, libclang.initialiser(definition)
        size = None if name_of(cpp_type) == "object" else size_of(cpp_type)
        storage = ["static", self._key_of(definition), _is_for_all_files(definition), size, name]
        if initialiser is None:
            return [*storage, None]
        if size is None:
            return [*storage, self.initial_value(initialiser, cpp_type)]
        return [
            *storage,
            self.initialise(cpp_type, memory(cpp_type, [*storage, None]), initialiser),
        ]

    def _key_of(self, variable: Cursor) -> str:
        """Return a unique key for a static or shared variable.

        A local one's key includes a counter, because a macro can declare the same name twice at one
        location.
        """
        if _is_local(variable):
            return f"{self.unit.unique_key(self.function)}.{len(self.slots)}"
        return self.unit.unique_key(variable)


def _is_lasting(declaration: Cursor) -> bool:
    return libclang.has_global_storage(declaration) == 1 or _is_shared(declaration)


def _is_for_all_files(variable: Cursor) -> bool:
    """Say whether the files that include a static variable's definition share one copy of it."""
    owner = variable.semantic_parent if _is_local(variable) else variable
    return bool(owner.linkage == LinkageKind.EXTERNAL)


def _is_pointer_shown_as_array(declaration: Cursor) -> bool:
    """Say whether libclang reports an array type for a variable that is really a pointer.

    Examples are `values` in `f(int values[])`, and `other` in `auto other = values`.
    """
    if not is_array(declaration.type) or is_reference(declaration.type):
        return False
    if kind_name(declaration) == "PARM_DECL":
        return True
    initialiser = libclang.initialiser(declaration)
    fillers = ("INIT_LIST_EXPR", "STRING_LITERAL", "CALL_EXPR")
    return initialiser is not None and kind_name(unwrapped(initialiser)) not in fillers


def _refuse_order_of_globals(variable: Cursor) -> None:
    """Refuse a global whose initialiser reads a mutable global.

    The interpreter initialises a global on first use, and by then the other one may have changed.
    """
    initialiser = libclang.initialiser(variable.get_definition() or variable)
    for part in libclang.descendants(initialiser) if initialiser else []:
        other = (part.referenced or part) if kind_name(part) == "DECL_REF_EXPR" else part
        is_global = libclang.has_global_storage(other) == 1
        if is_global and not other.type.get_canonical().is_const_qualified():
            raise UnknownConstructError(
                f"the global variable {variable.spelling}, set from another"
            )


def _named(value: Node, name: str) -> Node:
    """Give a variable's name to the memory that its initialiser allocates, for messages."""
    start = first_allocation(value)
    new = start[2] if start else value[1] if value[0] == "copy" else value
    if new[0] == "allocate":
        new[-1] = name
    return value


def _gives_copy_of_reference(function: Cursor) -> bool:
    mark = child_of_kind(function, "ANNOTATE_ATTR")
    return mark is not None and mark.spelling == "copy of a reference"


def _is_local(variable: Cursor) -> bool:
    functions = ("FUNCTION_DECL", "CXX_METHOD", "CONSTRUCTOR", "CONVERSION_FUNCTION")
    return kind_name(variable.semantic_parent) in functions


def _is_shared(declaration: Cursor) -> bool:
    return child_of_kind(declaration, "CUDASHARED_ATTR") is not None


def _holds_value(declaration: Cursor) -> bool:
    if _is_lasting(declaration) or is_reference(declaration.type):
        return False
    return is_scalar(declaration.type) or _is_pointer_shown_as_array(declaration)
