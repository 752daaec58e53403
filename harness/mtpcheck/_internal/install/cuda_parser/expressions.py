"""Lowers expressions.

Libclang shows neither the kind of a conversion nor whether an expression is an lvalue. So a
conversion is read from the types on its two sides, and the caller says what it wants of an
expression: its `value`, the `place` that it names, or its `address`.

Libclang also shows a parameter such as `int values[]` as an array, though it is a pointer. Unlike
an array, it is lowered to a place.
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
    is_record,
    is_reference,
    is_same_record,
    is_scalar,
    name_of,
    promoted,
    referent,
    size_of,
    value_name,
)
from mtpcheck._internal.install.cuda_parser.libclang import Cursor, Type, kind_name, operands
from mtpcheck._internal.install.cuda_parser.records import offset_of, refuse_base_classes
from mtpcheck._internal.install.cuda_parser.unit import Unit

ZERO: Node = ["const", "i64", 0]
#: The kinds of cursor that declare a variable. `UNEXPOSED_DECL` is a structured binding's name.
VARIABLES = ("VAR_DECL", "PARM_DECL", "UNEXPOSED_DECL")
_LITERALS = (
    *("INTEGER_LITERAL", "FLOATING_LITERAL", "CHARACTER_LITERAL", "CXX_BOOL_LITERAL_EXPR"),
    *("CXX_UNARY_EXPR", "SIZE_OF_PACK_EXPR"),
)
_NULLS = ("CXX_NULL_PTR_LITERAL_EXPR", "GNU_NULL_EXPR")
_WRITTEN_CASTS = (
    *("CSTYLE_CAST_EXPR", "CXX_FUNCTIONAL_CAST_EXPR", "COMPOUND_LITERAL_EXPR"),
    *("CXX_STATIC_CAST_EXPR", "CXX_CONST_CAST_EXPR", "CXX_REINTERPRET_CAST_EXPR"),
)
_WRAPPERS = ("UNEXPOSED_EXPR", "PAREN_EXPR")
_COMPARISONS = ("<", ">", "<=", ">=", "==", "!=")


class NotAPlaceError(UnknownConstructError):
    """An expression has a value, but no address."""


class Expressions(ABC):
    """The expressions of one function. Subclasses add variables, calls and statements."""

    unit: Unit
    #: The address of the current struct, as C++'s `this`.
    this: Node

    @abstractmethod
    def variable(self, declaration: Cursor) -> Node:
        """Return the place of a scalar variable, or the value of any other."""

    @abstractmethod
    def current_element(self, iterator: Cursor) -> Node | None:
        """Return what the hidden iterator of a range-based `for` points to, if it is one."""

    @abstractmethod
    def kept(self, value: Node, type_name: str = "ptr") -> tuple[Node, Node]:
        """Return the step that evaluates an expression once, and an expression for its result."""

    @abstractmethod
    def temporary(self, type_name: str, value: Node) -> Node:
        """Return the address of new memory that holds a scalar."""

    @abstractmethod
    def braced(self, cpp_type: Type, items: list[Cursor]) -> Node:
        """Return a new value that is initialised from a list in braces."""

    @abstractmethod
    def call(self, cursor: Cursor) -> Node:
        """Return the value of a call, or a place if the call returns a reference to a scalar."""

    @abstractmethod
    def function_address(self, function: Cursor) -> Node: ...

    @abstractmethod
    def closure(self, cursor: Cursor) -> Node: ...

    def value(self, cursor: Cursor) -> Node:
        return loaded(self._lower(cursor))

    def value_as(self, cursor: Cursor, target: str) -> Node:
        return converted(self.value(cursor), value_name(cursor.type), target)

    def place(self, cursor: Cursor) -> Node:
        kind, parts = kind_name(cursor), operands(cursor)
        if kind == "DECL_REF_EXPR" and _names_variable(cursor):
            return self.variable(cursor.referenced)
        if kind in _WRAPPERS and parts and name_of(parts[0].type) == name_of(cursor.type):
            return self.place(parts[0])
        if kind == "CONDITIONAL_OPERATOR":
            addresses = [address_of(self.place(branch)) for branch in parts[1:]]
            return memory(cursor.type, ["select", "ptr", self.value(parts[0]), *addresses])
        if _operator(cursor) == ",":
            address = address_of(self.place(parts[1]))
            return memory(cursor.type, ["sequence", [self.value(parts[0]), address]])
        node = self._lower(cursor)
        # An assignment is an lvalue. Evaluate its target's address only once.
        if _is_assignment(cursor):
            target = node[1]
            keep, address = self.kept(address_of(target))
            change = [node[0], ["memory", target[1], address, ZERO], *node[2:]]
            return ["memory", target[1], ["sequence", [keep, change, address]], ZERO]
        if is_place(node):
            return node
        raise NotAPlaceError("an assignment to the result of an expression")

    def address(self, cursor: Cursor) -> Node:
        if is_scalar(cursor.type):
            return address_of(self.place(cursor))
        node = self._lower(cursor)
        return address_of(node) if is_array(cursor.type) and is_place(node) else loaded(node)

    def bound(self, cursor: Cursor, reference: Type) -> Node:
        """Return the address that a reference binds to. For a const one, it may be a temporary."""
        if not is_scalar(reference):
            return self.value(cursor)
        if not takes_temporaries(reference):
            return address_of(self.place(cursor))
        try:
            if is_lvalue(cursor):
                return address_of(self.place(cursor))
        except NotAPlaceError:
            pass
        return self.temporary(name_of(reference), self.value(cursor))

    def unknown(self, error: UnknownConstructError) -> Node:
        """Return an expression that raises the error if it is ever evaluated."""
        return ["unknown", self.unit.without_root(str(error))]

    def _lower(self, cursor: Cursor) -> Node:
        kind = kind_name(cursor)
        if kind == "CXX_UNARY_EXPR":
            for part in cursor.get_children():
                if is_record(part.type):
                    size_of(part.type)  # Raises for a Python object, whose C++ size is unknown.
        if kind in _LITERALS and (node := _constant(cursor)):
            return node
        if kind in _NULLS:
            return ["const", "ptr", 0]
        if kind == "UNEXPOSED_EXPR" and not _is_implicit(cursor):
            return _hidden_constant(cursor)
        if kind in _WRAPPERS or kind in _WRITTEN_CASTS:
            return self._cast(cursor, operands(cursor)[-1])
        lower = getattr(self, f"_{kind.lower()}", None)
        if lower is None:
            raise UnknownConstructError(describe(cursor))
        lowered: Node = lower(cursor)
        return lowered

    def _if_reached(self, cursor: Cursor) -> Node:
        try:
            return self.value(cursor)
        except UnknownConstructError as unknown:
            return self.unknown(unknown)

    def _cast(self, cursor: Cursor, operand: Cursor) -> Node:
        kind, target = kind_name(cursor), value_name(cursor.type)
        if target == "object" and is_array(operand.type):  # A braced list is stored in an array.
            while kind_name(operand) != "INIT_LIST_EXPR":
                operand = operands(operand)[-1]
        if kind_name(operand) == "INIT_LIST_EXPR":
            is_decay = is_array(operand.type) and is_pointer(cursor.type)
            return self.braced(operand.type if is_decay else cursor.type, operands(operand))
        source = value_name(operand.type)
        if target == "void":
            return self.value(operand)
        if kind != "CXX_REINTERPRET_CAST_EXPR":
            _refuse_change_of_class(operand.type, cursor.type)
        if kind in _WRITTEN_CASTS and is_lvalue(operand):  # a cast to a reference type
            if name_of(operand.type) != name_of(cursor.type):
                alignment = max(1, cursor.type.get_align())
                return memory(cursor.type, ["aligned", alignment, self.address(operand)])
            return self.place(operand) if is_scalar(operand.type) else self._lower(operand)
        if kind in _WRITTEN_CASTS and _alignment(cursor.type) > _alignment(operand.type):
            return ["aligned", _alignment(cursor.type), self.value_as(operand, "ptr")]
        if source == target:
            return self._lower(operand)
        return converted(self.value(operand), source, target)

    def _decl_ref_expr(self, cursor: Cursor) -> Node:
        declaration = cursor.referenced
        if declaration is not None and kind_name(declaration) in ("FUNCTION_DECL", "CXX_METHOD"):
            return self.function_address(declaration)
        if is_scalar(cursor.type) and not is_pointer(cursor.type) and (node := _constant(cursor)):
            return node
        if declaration is None and len(parts := operands(cursor)) == 1:
            return self._lower(parts[0])  # a template parameter; the child is its argument
        if not _names_variable(cursor):
            raise UnknownConstructError(f"the name {cursor.spelling}")
        return self.variable(declaration)

    def _member_ref_expr(self, cursor: Cursor) -> Node:
        field, owner = cursor.referenced, owner_of(cursor)
        if field is None or kind_name(field) != "FIELD_DECL":
            refuse_effects_of(owner)
            return self._decl_ref_expr(cursor)
        record = field.semantic_parent
        if owner and record.spelling == "__coordinates":
            if owner.spelling not in ("threadIdx", "blockIdx", "blockDim", "gridDim"):
                raise UnknownConstructError("a copy of a thread's coordinates")
            return ["coordinate", owner.spelling, "xyz".index(field.spelling)]
        address = self.value(owner) if owner else self.this
        if name_of(record.type) == "object":
            names = [member.spelling for member in record.type.get_fields()]
            index = ["const", "i64", names.index(field.spelling) - 1]
            return ["item", name_of(field.type), address, index]
        return field_of(address, field, owner and _class_of(owner.type))

    def _cxx_this_expr(self, cursor: Cursor) -> Node:
        return self.this

    def _array_subscript_expr(self, cursor: Cursor) -> Node:
        base, index = sorted(operands(cursor), key=lambda operand: not _is_address(operand))
        size_of(cursor.type)  # Raises for an array of Python objects.
        if is_scalar(cursor.type):
            return ["memory", name_of(cursor.type), self.value(base), self.value_as(index, "i64")]
        return ["offset", self.value(base), self.value_as(index, "i64"), size_of(cursor.type)]

    def _string_literal(self, cursor: Cursor) -> Node:
        return ["string", text_of(cursor)]

    def _init_list_expr(self, cursor: Cursor) -> Node:
        return self.braced(cursor.type, operands(cursor))

    def _lambda_expr(self, cursor: Cursor) -> Node:
        return self.closure(cursor)

    def _call_expr(self, cursor: Cursor) -> Node:
        return self.call(cursor)

    def _cxx_throw_expr(self, cursor: Cursor) -> Node:
        strings = (c for c in libclang.descendants(cursor) if kind_name(c) == "STRING_LITERAL")
        message = ["string", " ".join(map(text_of, strings)) or "an exception"]
        return ["builtin", "__throw", "void", None, ["ptr"], [message]]

    def _conditional_operator(self, cursor: Cursor) -> Node:
        condition, *branches = operands(cursor)
        name = name_of(cursor.type)
        return ["select", name, self.value(condition), *map(self._if_reached, branches)]

    def _unary_operator(self, cursor: Cursor) -> Node:
        operator, (operand,) = libclang.unary_operator(cursor), operands(cursor)
        if operator == "&":
            return self.address(operand)
        if operator == "*":
            return self.current_element(operand) or memory(cursor.type, self.value(operand))
        if operator in ("x++", "x--", "++x", "--x"):
            step = size_of(element_of(operand.type)) if _is_address(operand) else 1
            name = promoted(value_name(operand.type))
            sign, is_postfix = operator.strip("x")[0], operator.startswith("x")
            return ["update", self.place(operand), sign, name, ["const", name, step], is_postfix]
        if operator not in ("+", "-", "~", "!"):
            raise UnknownConstructError(f"the operator {operator}")
        if operator == "+":
            return self.value(operand)
        return ["unary", operator, name_of(cursor.type), self.value(operand)]

    def _binary_operator(self, cursor: Cursor) -> Node:
        operator, (left, right) = libclang.binary_operator(cursor), operands(cursor)
        if operator == "=":
            return ["store", self.place(left), self.value(right)]
        if operator == ",":
            return ["sequence", [self.value(left), self.value(right)]]
        if operator in ("&&", "||"):
            return ["and" if operator == "&&" else "or", self.value(left), self._if_reached(right)]
        if operator in _COMPARISONS:
            return ["compare", operator, name_of(left.type), self.value(left), self.value(right)]
        if operator in (".*", "->*"):
            raise UnknownConstructError("a pointer to a member")
        if _is_address(left) and _is_address(right):
            distance = ["binary", "-", "i64", self.value(left), self.value(right)]
            size = ["const", "i64", size_of(element_of(left.type))]
            return ["binary", "/", "i64", distance, size]
        if _is_address(cursor):
            base, index = (left, right) if _is_address(left) else (right, left)
            step = size_of(element_of(cursor.type)) * (-1 if operator == "-" else 1)
            return ["offset", self.value(base), self.value_as(index, "i64"), step]
        name = name_of(cursor.type)
        return ["binary", operator, name, self.value(left), self.value_as(right, name)]

    def _compound_assignment_operator(self, cursor: Cursor) -> Node:
        operator, (left, right) = libclang.binary_operator(cursor)[:-1], operands(cursor)
        if _is_address(left):
            step = ["offset", ZERO, self.value_as(right, "i64"), size_of(element_of(left.type))]
            return ["update", self.place(left), operator, "ptr", step, False]
        # Clang has converted the right side to the common type, except for a shift.
        name = promoted(name_of(left.type)) if operator in ("<<", ">>") else name_of(right.type)
        return ["update", self.place(left), operator, name, self.value_as(right, name), False]


def is_place(node: Node) -> bool:
    return node[0] in ("variable", "memory", "item")


def loaded(node: Node) -> Node:
    return ["load", node] if is_place(node) else node


def memory(cpp_type: Type, address: Node) -> Node:
    """Return what is at an address: a place for a scalar, and otherwise the address itself."""
    return ["memory", name_of(cpp_type), address, ZERO] if is_scalar(cpp_type) else address


def shifted(address: Node, size: int) -> Node:
    return ["offset", address, ["const", "i64", size], 1] if size else address


def field_of(address: Node, field: Cursor, owner: Type | None) -> Node:
    """Return a field of the struct at an address. `owner` is that struct's type, if it is known."""
    if is_reference(field.type):
        raise UnknownConstructError(f"the reference member {field.spelling}")
    size_of(field.type)  # Raises for a member that is a Python object.
    return memory(field.type, shifted(address, offset_of(field, owner)))


def address_of(place: Node) -> Node:
    if place[0] == "item":
        raise NotAPlaceError("the address of an element of a container")
    return ["address", place]


def owner_of(member: Cursor) -> Cursor | None:
    """Return `a` for `a.b` or `a->b`, and None if `this` is implied."""
    return next((part for part in operands(member) if _class_of(part.type)), None)


def refuse_effects_of(owner: Cursor | None) -> None:
    """Refuse `f().member` for a static member: `f()` would not be evaluated."""
    if owner is not None and _may_have_effects(owner):
        raise UnknownConstructError("a static member of the result of an expression")


def text_of(literal: Cursor) -> str:
    """Return a string literal's bytes, each as one character."""
    if not literal.spelling.startswith('"'):
        raise UnknownConstructError("a string with a prefix")
    return str(ast.literal_eval("b" + literal.spelling).decode("latin-1"))


def unwrapped(cursor: Cursor) -> Cursor:
    """Return what is inside brackets and implicit conversions."""
    while kind_name(cursor) == "PAREN_EXPR" or _is_implicit(cursor):
        (cursor,) = operands(cursor)
    return cursor


def is_lvalue(cursor: Cursor) -> bool:
    """Say whether an expression names something, so that a reference to it makes no copy."""
    kind, parts = kind_name(cursor), operands(cursor)
    if kind == "UNEXPOSED_EXPR":
        # Reading a value drops `const` from its type, and binding a constant reference adds it.
        own = cursor.type.get_canonical()
        is_qualified = own.is_const_qualified() or own.is_volatile_qualified()
        return is_qualified and not is_array(own) and _is_implicit(cursor) and is_lvalue(parts[0])
    if kind in ("PAREN_EXPR", *_WRITTEN_CASTS) or _operator(cursor) == ",":
        return is_lvalue(parts[-1])
    if kind == "CONDITIONAL_OPERATOR":
        return all(map(is_lvalue, parts[1:]))
    if kind == "CALL_EXPR":
        callee = cursor.referenced
        return callee is not None and is_reference(callee.result_type)
    if kind in ("DECL_REF_EXPR", "MEMBER_REF_EXPR"):
        return _names_variable(cursor) or kind_name(cursor.referenced or cursor) == "FIELD_DECL"
    is_dereference = kind == "UNARY_OPERATOR" and _operator(cursor) == "*"
    return kind == "ARRAY_SUBSCRIPT_EXPR" or is_dereference or _is_assignment(cursor)


def takes_temporaries(reference: Type) -> bool:
    is_rvalue = reference.get_canonical().spelling.endswith("&&")
    return bool(referent(reference).is_const_qualified() or is_rvalue)


def describe(cursor: Cursor) -> str:
    words = kind_name(cursor).lower().removeprefix("cxx_").split("_")
    long_words = {"stmt": "statement", "expr": "expression", "decl": "declaration"}
    long_words["stmtexpr"] = "statement expression"
    return f"the {' '.join(long_words.get(word, word) for word in words)}"


def _operator(cursor: Cursor) -> str:
    kind = kind_name(cursor)
    if kind == "UNARY_OPERATOR":
        return libclang.unary_operator(cursor)
    return libclang.binary_operator(cursor) if kind == "BINARY_OPERATOR" else ""


def _is_assignment(cursor: Cursor) -> bool:
    is_compound = kind_name(cursor) == "COMPOUND_ASSIGNMENT_OPERATOR"
    return is_compound or _operator(cursor) in ("=", "++x", "--x")


def _may_have_effects(cursor: Cursor) -> bool:
    return any(
        kind_name(part) == "CALL_EXPR" or _is_assignment(part) or _operator(part) in ("x++", "x--")
        for part in [cursor, *libclang.descendants(cursor)]
    )


def _names_variable(cursor: Cursor) -> bool:
    return cursor.referenced is not None and kind_name(cursor.referenced) in VARIABLES


def _is_implicit(cursor: Cursor) -> bool:
    """Say whether a cursor is an implicit conversion: it spans the same text as its only child."""
    parts = operands(cursor) if kind_name(cursor) == "UNEXPOSED_EXPR" else []
    return len(parts) == 1 and bool(parts[0].extent == cursor.extent)


def _hidden_constant(cursor: Cursor) -> Node:
    """Lower a constant that libclang hides: a type trait, `offsetof`, or a scalar `T()`."""
    parts = operands(cursor)
    if is_scalar(cursor.type) and not _may_have_effects(cursor) and (node := _constant(cursor)):
        return node
    if not parts and is_pointer(cursor.type) and element_of(cursor.type).spelling != "const char":
        return ["const", "ptr", 0]
    raise UnknownConstructError("an expression that libclang does not show")


def _constant(cursor: Cursor) -> Node | None:
    value = libclang.constant(cursor)
    return None if value is None else ["const", name_of(cursor.type), value]


def _is_address(cursor: Cursor) -> bool:
    return is_pointer(cursor.type) or is_array(cursor.type)


def _alignment(cpp_type: Type) -> int:
    """Return the alignment of what a pointer points to, and 1 for any other type."""
    return max(1, int(element_of(cpp_type).get_align())) if is_pointer(cpp_type) else 1


def _class_of(cpp_type: Type) -> Type | None:
    """Return the struct that a type is, or that it points to."""
    if is_pointer(cpp_type) or is_array(cpp_type):
        cpp_type = element_of(cpp_type)
    return cpp_type if is_record(cpp_type) else None


def _refuse_change_of_class(source: Type, target: Type) -> None:
    """Refuse a conversion between classes that have bases, because it may change the address."""
    first, second = _class_of(source), _class_of(target)
    if first and second and not is_same_record(first, second):
        refuse_base_classes(first)
        refuse_base_classes(second)
