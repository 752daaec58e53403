"""Lowers expressions.

Libclang shows neither the kind of a conversion nor whether an expression is an lvalue. So a
conversion is read from the types on its two sides, and the caller says what it wants of an
expression: its `value`, the `place` that it names, or its `address`.
"""

import ast
from abc import ABC, abstractmethod

from mtpcheck._internal.install.cuda_parser import libclang
from mtpcheck._internal.install.cuda_parser.cpp_types import (
    Node,
    UnknownConstructError,
    converted,
    element_of,
    is_array,
    is_pointer,
    is_scalar,
    name_of,
    offset_of,
    promoted,
    referent,
    size_of,
)
from mtpcheck._internal.install.cuda_parser.libclang import Cursor, Type, kind_name, operands

ZERO: Node = ["const", "i64", 0]
_LITERALS = (
    *("INTEGER_LITERAL", "FLOATING_LITERAL", "CHARACTER_LITERAL", "CXX_BOOL_LITERAL_EXPR"),
    *("CXX_UNARY_EXPR", "SIZE_OF_PACK_EXPR"),
)
_NULLS = ("CXX_NULL_PTR_LITERAL_EXPR", "GNU_NULL_EXPR")
_CASTS = (
    *("UNEXPOSED_EXPR", "PAREN_EXPR", "CSTYLE_CAST_EXPR", "CXX_FUNCTIONAL_CAST_EXPR"),
    *("CXX_STATIC_CAST_EXPR", "CXX_CONST_CAST_EXPR", "CXX_REINTERPRET_CAST_EXPR"),
)
_COMPARISONS = ("<", ">", "<=", ">=", "==", "!=")


class NotAPlaceError(UnknownConstructError):
    """An expression has a value, but no address."""


class Expressions(ABC):
    """The expressions of one function. Subclasses add variables, calls and statements."""

    @abstractmethod
    def variable(self, declaration: Cursor) -> Node:
        """Return the place of a scalar variable, or the value of any other."""

    @abstractmethod
    def call(self, cursor: Cursor) -> Node:
        """Return the value of a call, or a place if the call returns a reference to a scalar."""

    @abstractmethod
    def function_address(self, function: Cursor) -> Node: ...

    @abstractmethod
    def braced(self, cpp_type: Type, items: list[Cursor]) -> Node:
        """Return a new value that is initialised from a list in braces."""

    @abstractmethod
    def closure(self, cursor: Cursor) -> Node: ...

    @abstractmethod
    def temporary(self, cpp_type: Type, value: Node) -> Node:
        """Return the address of new memory that holds a scalar."""

    def value(self, cursor: Cursor) -> Node:
        node = self._lower(cursor)
        return ["load", node] if is_place(node) else node

    def value_as(self, cursor: Cursor, target: str) -> Node:
        source = "ptr" if is_array(cursor.type) else name_of(cursor.type)
        return converted(self.value(cursor), source, target)

    def place(self, cursor: Cursor) -> Node:
        kind = kind_name(cursor)
        if kind == "DECL_REF_EXPR" and kind_name(cursor.referenced) in ("VAR_DECL", "PARM_DECL"):
            return self.variable(cursor.referenced)
        inner = operands(cursor)[-1:] if kind in _CASTS else []
        if inner and name_of(inner[0].type) == name_of(cursor.type):
            return self.place(inner[0])
        if kind == "CONDITIONAL_OPERATOR":
            condition, *branches = operands(cursor)
            addresses = [address_of(self.place(branch)) for branch in branches]
            return memory(cursor.type, ["select", "ptr", self.value(condition), *addresses])
        if is_place(node := self._lower(cursor)):
            return node
        raise NotAPlaceError("an assignment to the result of an expression")

    def address(self, cursor: Cursor) -> Node:
        return address_of(self.place(cursor)) if is_scalar(cursor.type) else self.value(cursor)

    def bound(self, cursor: Cursor, reference: Type) -> Node:
        """Return the address that a reference gets. A constant one may get a temporary's."""
        try:
            return self.address(cursor)
        except NotAPlaceError:
            if not referent(reference).is_const_qualified() and not _is_rvalue(reference):
                raise
            return self.temporary(cursor.type, self.value(cursor))

    def _lower(self, cursor: Cursor) -> Node:
        kind = kind_name(cursor)
        if kind in _LITERALS and (node := _constant(cursor)):
            return node
        if kind in _NULLS:
            return ["const", "ptr", 0]
        if kind in _CASTS:
            return self._cast(cursor)
        lower = getattr(self, f"_{kind.lower()}", None)
        if lower is None:
            raise UnknownConstructError(describe(cursor))
        lowered: Node = lower(cursor)
        return lowered

    def _cast(self, cursor: Cursor) -> Node:
        inner, target = operands(cursor), name_of(cursor.type)
        if not inner or (len(inner) > 1 and kind_name(cursor) == "UNEXPOSED_EXPR"):
            # A trait, or `T()` for a scalar. Clang hides the kinds of both.
            if not inner and (node := _constant(cursor)):
                return node
            raise UnknownConstructError("an expression that libclang does not show")
        operand = inner[-1]
        if target == "object" and is_array(operand.type):  # A list in braces is kept in an array.
            while kind_name(operand) != "INIT_LIST_EXPR":
                operand = operands(operand)[-1]
        if kind_name(operand) == "INIT_LIST_EXPR":
            return self.braced(cursor.type, operands(operand))
        source = name_of(operand.type)
        if source == target:
            return self._lower(operand)
        if target == "void" or (target == "ptr" and not is_scalar(operand.type)):
            return self.value(operand)  # An array or a function decays to its address.
        is_reinterpreted = kind_name(cursor) == "CXX_REINTERPRET_CAST_EXPR"
        converts = not is_reinterpreted or "ptr" in (source, target)
        if converts and is_scalar(cursor.type) and is_scalar(operand.type):
            return converted(self.value(operand), source, target)
        if is_reinterpreted:
            return memory(cursor.type, self.address(operand))
        raise UnknownConstructError(f"a conversion to {cursor.type.spelling}")

    def _decl_ref_expr(self, cursor: Cursor) -> Node:
        declaration = cursor.referenced
        if declaration is not None and kind_name(declaration) in ("FUNCTION_DECL", "CXX_METHOD"):
            return self.function_address(declaration)
        if is_scalar(cursor.type) and not is_pointer(cursor.type) and (node := _constant(cursor)):
            return node
        if declaration is None or kind_name(declaration) not in ("VAR_DECL", "PARM_DECL"):
            raise UnknownConstructError(f"the name {cursor.spelling}")
        return self.variable(declaration)

    def _member_ref_expr(self, cursor: Cursor) -> Node:
        field, owners = cursor.referenced, operands(cursor)
        if field is None or kind_name(field) != "FIELD_DECL":
            return self._decl_ref_expr(cursor)
        record = field.semantic_parent
        if record.spelling == "__coordinates":
            return ["coordinate", owners[0].spelling, "xyz".index(field.spelling)]
        owner = self.value(owners[0]) if owners else self._cxx_this_expr(cursor)
        if name_of(record.type) == "object":
            names = [member.spelling for member in record.type.get_fields()]
            return [
                "item",
                name_of(field.type),
                owner,
                ["const", "i64", names.index(field.spelling) - 1],
            ]
        return field_of(owner, field)

    def _cxx_this_expr(self, cursor: Cursor) -> Node:
        return ["load", ["variable", "ptr", 0]]

    def _array_subscript_expr(self, cursor: Cursor) -> Node:
        base, index = sorted(operands(cursor), key=lambda operand: not _is_address(operand))
        size_of(cursor.type)  # An array of objects is refused here.
        if is_scalar(cursor.type):
            return ["memory", name_of(cursor.type), self.value(base), self.value_as(index, "i64")]
        return ["offset", self.value(base), self.value_as(index, "i64"), size_of(cursor.type)]

    def _string_literal(self, cursor: Cursor) -> Node:
        return ["string", ast.literal_eval("b" + cursor.spelling).decode(errors="replace")]

    def _init_list_expr(self, cursor: Cursor) -> Node:
        return self.braced(cursor.type, operands(cursor))

    def _lambda_expr(self, cursor: Cursor) -> Node:
        return self.closure(cursor)

    def _call_expr(self, cursor: Cursor) -> Node:
        return self.call(cursor)

    def _cxx_throw_expr(self, cursor: Cursor) -> Node:
        text = " ".join(token.spelling for token in cursor.get_tokens())
        return ["builtin", "__throw", "void", None, ["ptr"], [["string", text[:200]]]]

    def _conditional_operator(self, cursor: Cursor) -> Node:
        return ["select", name_of(cursor.type), *map(self.value, operands(cursor))]

    def _unary_operator(self, cursor: Cursor) -> Node:
        operator, (operand,) = libclang.unary_operator(cursor), operands(cursor)
        if operator == "&":
            return self.address(operand)
        if operator == "*":
            return memory(cursor.type, self.value(operand))
        if "x" in operator:
            step = size_of(element_of(operand.type)) if is_pointer(operand.type) else 1
            name = promoted(name_of(operand.type))
            sign, is_postfix = operator.strip("x")[0], operator.startswith("x")
            return ["update", self.place(operand), sign, name, ["const", name, step], is_postfix]
        if operator not in ("+", "-", "~", "!"):
            raise UnknownConstructError(f"the operator {operator}")
        return ["unary", operator, name_of(cursor.type), self.value(operand)]

    def _binary_operator(self, cursor: Cursor) -> Node:
        operator, (left, right) = libclang.binary_operator(cursor), operands(cursor)
        if operator == "=":
            return ["store", self.place(left), self.value(right)]
        if operator == ",":
            return ["sequence", [self.value(left), self.value(right)]]
        if operator in ("&&", "||"):
            return ["and" if operator == "&&" else "or", self.value(left), self.value(right)]
        if operator in _COMPARISONS:
            return ["compare", operator, name_of(left.type), self.value(left), self.value(right)]
        if _is_address(left) and _is_address(right):
            distance = ["binary", "-", "i64", self.value(left), self.value(right)]
            return [
                "binary",
                "/",
                "i64",
                distance,
                ["const", "i64", size_of(element_of(left.type))],
            ]
        if _is_address(cursor):
            base, index = (left, right) if _is_address(left) else (right, left)
            step = size_of(element_of(cursor.type)) * (-1 if operator == "-" else 1)
            return ["offset", self.value(base), self.value_as(index, "i64"), step]
        name = name_of(cursor.type)
        return ["binary", operator, name, self.value(left), self.value_as(right, name)]

    def _compound_assignment_operator(self, cursor: Cursor) -> Node:
        operator, (left, right) = libclang.binary_operator(cursor)[:-1], operands(cursor)
        if is_pointer(left.type):
            step = ["offset", ZERO, self.value_as(right, "i64"), size_of(element_of(left.type))]
            return ["update", self.place(left), operator, "ptr", step, False]
        # Clang has converted the right side to the common type, except for a shift.
        name = promoted(name_of(left.type)) if operator in ("<<", ">>") else name_of(right.type)
        return ["update", self.place(left), operator, name, self.value_as(right, name), False]


def is_place(node: Node) -> bool:
    return node[0] in ("variable", "memory", "item")


def memory(cpp_type: Type, address: Node) -> Node:
    """Return what is at an address: a place for a scalar, and otherwise the address itself."""
    return ["memory", name_of(cpp_type), address, ZERO] if is_scalar(cpp_type) else address


def shifted(address: Node, size: int) -> Node:
    return ["offset", address, ["const", "i64", size], 1] if size else address


def field_of(owner: Node, field: Cursor) -> Node:
    if field.type.get_canonical() != referent(field.type):
        raise UnknownConstructError(f"the reference member {field.spelling}")
    size_of(field.type)  # A member that is an object is refused here.
    return memory(field.type, shifted(owner, offset_of(field)))


def address_of(place: Node) -> Node:
    if place[0] == "item":
        raise NotAPlaceError("the address of an element of a container")
    return ["address", place]


def describe(cursor: Cursor) -> str:
    words = kind_name(cursor).lower().removeprefix("cxx_").split("_")
    long_words = {"stmt": "statement", "expr": "expression", "decl": "declaration"}
    return f"the {' '.join(long_words.get(word, word) for word in words)}"


def _constant(cursor: Cursor) -> Node | None:
    value = libclang.constant(cursor)
    return None if value is None else ["const", name_of(cursor.type), value]


def _is_address(cursor: Cursor) -> bool:
    """Libclang shows a parameter that is written as an array with that type, not as a pointer."""
    return is_pointer(cursor.type) or is_array(cursor.type)


def _is_rvalue(reference: Type) -> bool:
    return bool(reference.get_canonical().spelling.endswith("&&"))
