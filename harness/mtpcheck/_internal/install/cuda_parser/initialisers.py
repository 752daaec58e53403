"""Lowers the initialisation of new values, from braced lists and from members' defaults.

Libclang shows a braced list as it is written, without the constructor calls and zeros that C++
adds.
"""

from abc import abstractmethod
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from mtpcheck._internal.install.cuda_parser.cpp_types import (
    Node,
    UnknownConstructError,
    element_of,
    is_array,
    is_reference,
    is_same_record,
    is_scalar,
    name_of,
    referent,
    size_of,
)
from mtpcheck._internal.install.cuda_parser.expressions import (
    Expressions,
    field_of,
    memory,
    shifted,
    text_of,
    unwrapped,
)
from mtpcheck._internal.install.cuda_parser.libclang import (
    Cursor,
    Type,
    child_of_kind,
    kind_name,
    operands,
)
from mtpcheck._internal.install.cuda_parser.records import (
    default_value,
    fields_of,
    innermost,
    is_union,
    own_constructors,
    refuse_hidden_copies,
)


class _Part(NamedTuple):
    """A field of a struct, or an element of an array."""

    type: Type
    #: The place of a scalar, and the address of anything else.
    target: Node


class Initialisers(Expressions):
    @abstractmethod
    def call_default_constructor(self, cpp_type: Type, address: Node) -> list[Node]:
        """Return the steps that make a struct which has constructors of its own."""

    def initial_value(self, cursor: Cursor, cpp_type: Type) -> Node:
        """Return what a variable, parameter or result of this type gets from an expression."""
        if is_reference(cpp_type):
            if kind_name(cursor) == "INIT_LIST_EXPR" and len(items := operands(cursor)) == 1:
                return self.bound(items[0], cpp_type)
            return self.bound(cursor, cpp_type)
        if kind_name(cursor) == "INIT_LIST_EXPR":
            return self.braced(cpp_type, operands(cursor))
        if _is_text_for(cpp_type, cursor):
            return self.braced(cpp_type, [cursor])
        if is_scalar(cpp_type):
            return self.value_as(cursor, name_of(cpp_type))
        return self.value(cursor)

    def temporary(self, type_name: str, value: Node) -> Node:
        size = {"bool": 8, "ptr": 64}.get(type_name) or int(type_name.lstrip("iubf"))
        start, address = self.kept(["allocate", size // 8, False, "a temporary value"])
        store = ["store", ["memory", type_name, address, ["const", "i64", 0]], value]
        return ["sequence", [start, store, address]]

    def braced(self, cpp_type: Type, items: list[Cursor]) -> Node:
        if is_scalar(cpp_type):
            name = name_of(cpp_type)
            return self.value_as(items[0], name) if items else ["const", name, 0]
        if name_of(cpp_type) == "object":
            return self._braced_object(cpp_type, items)
        start, address = self.kept(allocation(cpp_type, zeroed=True))
        return ["sequence", [start, *self._fill(cpp_type, address, deque(items)), address]]

    def initialise(self, cpp_type: Type, target: Node, cursor: Cursor) -> Node:
        """Initialise `target`, which is a place for a scalar and an address for anything else."""
        value = self.initial_value(cursor, cpp_type)
        if is_scalar(cpp_type):
            return ["store", target, value]
        if (start := first_allocation(value)) is None:
            return copy(cpp_type, target, value)
        # Construct the struct in place, because it may store its own address.
        is_zeroed = start[2][2]
        start[2] = copy(cpp_type, target, start[2]) if is_zeroed else target
        return value

    def default_field(self, cpp_type: Type, address: Node, field: Cursor) -> list[Node]:
        """Return the steps for a field that is given no value."""
        if (value := default_value(field)) is not None:
            with self._members_at(address):
                return [self.initialise(field.type, field_of(address, field, cpp_type), value)]
        if is_scalar(innermost(field.type)) or is_union(cpp_type):
            return []
        return self.default_constructed(field.type, field_of(address, field, cpp_type))

    def default_constructed(self, cpp_type: Type, address: Node) -> list[Node]:
        """Return the steps that make a struct, or an array of them, when no value is given."""
        steps: list[Node] = []
        element = innermost(cpp_type)
        for part in elements(cpp_type, address):
            if own_constructors(element):
                steps += self.call_default_constructor(element, part)
            else:
                steps += self.default_members(element, part)
            if not steps:
                break
        return steps

    def default_members(self, cpp_type: Type, address: Node) -> list[Node]:
        fields = fields_of(cpp_type)
        return [step for field in fields for step in self.default_field(cpp_type, address, field)]

    @contextmanager
    def _members_at(self, address: Node) -> Iterator[None]:
        outer, self.this = self.this, address
        try:
            yield
        finally:
            self.this = outer

    def _fill(self, cpp_type: Type, address: Node, items: deque[Cursor]) -> list[Node]:
        """Fill memory that has been cleared, with as many of the items as it has room for."""
        if items and _is_text_for(cpp_type, items[0]):
            text = text_of(unwrapped(items.popleft()))
            return [["copy", address, ["string", text], len(text) + 1, 1]]
        if is_array(cpp_type):
            return self._fill_array(cpp_type, address, items)
        if not items:
            return self.default_constructed(cpp_type, address)
        if is_same_record(items[0].type, cpp_type) and kind_name(items[0]) != "INIT_LIST_EXPR":
            refuse_hidden_copies(cpp_type)
            return [self.initialise(cpp_type, address, items.popleft())]
        if own_constructors(cpp_type):
            raise UnknownConstructError(f"a constructor of {cpp_type.spelling} inside braces")
        steps: list[Node] = []
        for field in fields_of(cpp_type):
            named = _designated_field(items[0]) if items else None
            if items and (named is None or named == field):
                if named is not None:
                    items[0] = operands(items[0])[-1]
                steps += self._take(_Part(field.type, field_of(address, field, cpp_type)), items)
                if is_union(cpp_type):
                    break
            elif not is_union(cpp_type):
                steps += self.default_field(cpp_type, address, field)
        if items and _designated_field(items[0]) is not None:
            raise UnknownConstructError("named fields in another order than the struct's")
        return steps

    def _fill_array(self, cpp_type: Type, address: Node, items: deque[Cursor]) -> list[Node]:
        element, steps = element_of(cpp_type), []
        for offset in range(0, size_of(cpp_type), size_of(element)):
            target = memory(element, shifted(address, offset))
            if items:
                steps += self._take(_Part(element, target), items)
            elif defaults := self.default_constructed(element, target):
                steps += defaults
            else:
                break
        return steps

    def _take(self, part: _Part, items: deque[Cursor]) -> list[Node]:
        """Initialise one part. If its braces are left out, it takes several items."""
        if _is_designated(items[0]):
            raise UnknownConstructError("a named element in braces")
        if is_scalar(part.type):
            return [self.initialise(part.type, part.target, items.popleft())]
        if kind_name(items[0]) == "INIT_LIST_EXPR":
            items = deque(operands(items.popleft()))
        return self._fill(part.type, part.target, items)

    def _braced_object(self, cpp_type: Type, items: list[Cursor]) -> Node:
        if referent(cpp_type).get_declaration().spelling != "initializer_list":
            if len(items) == 1 and is_same_record(items[0].type, cpp_type):
                return self.value(items[0])
            raise UnknownConstructError(f"{cpp_type.spelling} in braces")
        element = referent(cpp_type).get_template_argument_type(0)
        name = name_of(element)
        if name == "bytes":
            raise UnknownConstructError("a container of structs")
        if name == "object":
            values = [self._object_in_list(element, item) for item in items]
        else:
            values = [self.initial_value(item, element) for item in items]
        return ["builtin", "list.of", "object", None, [name] * len(items), values]

    def _object_in_list(self, cpp_type: Type, item: Cursor) -> Node:
        if kind_name(item) == "INIT_LIST_EXPR" or not is_same_record(item.type, cpp_type):
            raise UnknownConstructError(f"a constructor of {cpp_type.spelling} inside braces")
        return self.value(item)


def allocation(cpp_type: Type, zeroed: bool = False, name: str = "a local value") -> Node:
    return ["allocate", size_of(cpp_type), zeroed, name]


def first_allocation(value: Node) -> Node | None:
    """Return the step that allocates a value's memory, if the value is built in several steps."""
    if value[0] != "sequence" or value[1][0][0] != "declare":
        return None
    start: Node = value[1][0]
    is_result = value[1][-1] == ["load", ["variable", "ptr", start[1]]]
    return start if is_result and start[2][0] == "allocate" else None


def copy(cpp_type: Type, target: Node, source: Node) -> Node:
    return ["copy", target, source, size_of(cpp_type), referent(cpp_type).get_align()]


def elements(cpp_type: Type, address: Node) -> Iterator[Node]:
    """Yield the address of each struct in an array, or of the one struct. Scalars have none."""
    element = innermost(cpp_type)
    if not is_scalar(element):
        for offset in range(0, size_of(cpp_type), size_of(element)):
            yield shifted(address, offset)


def _is_text_for(cpp_type: Type, cursor: Cursor) -> bool:
    """Say whether a string literal is the content of an array, and not just its address."""
    is_text = is_array(cpp_type) and name_of(element_of(cpp_type)) in ("i8", "u8")
    return is_text and kind_name(unwrapped(cursor)) == "STRING_LITERAL"


def _is_designated(item: Cursor) -> bool:
    return kind_name(item) == "UNEXPOSED_EXPR" and item.type.spelling == "void"


def _designated_field(item: Cursor) -> Cursor | None:
    """Return `x` for `.x = 1`."""
    name = child_of_kind(item, "MEMBER_REF") if _is_designated(item) else None
    if name is not None and len(list(item.get_children())) != 2:
        raise UnknownConstructError("a named field of a field in braces")
    return name and name.referenced
