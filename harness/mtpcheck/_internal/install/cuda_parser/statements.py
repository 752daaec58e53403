"""Lowers statements, and whole functions."""

from itertools import pairwise
from typing import Any

from mtpcheck._internal.install.cuda_parser.calls import Calls
from mtpcheck._internal.install.cuda_parser.cpp_types import (
    Node,
    UnknownConstructError,
    is_array,
    is_reference,
    name_of,
    referent,
)
from mtpcheck._internal.install.cuda_parser.expressions import describe, field_of
from mtpcheck._internal.install.cuda_parser.libclang import (
    Cursor,
    Type,
    child_of_kind,
    constant,
    is_expression,
    kind_name,
    operands,
)
from mtpcheck._internal.install.cuda_parser.unit import Unit

_LABELS = ("CASE_STMT", "DEFAULT_STMT")
_HAVE_BODIES = ("IF_STMT", "FOR_STMT", "WHILE_STMT", "SWITCH_STMT", "CXX_FOR_RANGE_STMT")
_WITHOUT_LINES = ("COMPOUND_STMT", "UNEXPOSED_STMT", "DO_STMT", "NULL_STMT", *_LABELS)


def lower_function(unit: Unit, function: Cursor) -> dict[str, Any]:
    """Return a function as plain data. One that clang could not read has only the reason."""
    facts = {"name": function.spelling, "path": unit.path(function), "line": function.location.line}
    if error := unit.first_error(function):
        return {**facts, "line": error[0], "refused": f"C++ that cannot be read ({error[1]})"}
    try:
        return {**facts, **_Statements(unit).function(function)}
    except UnknownConstructError as unknown:
        return {**facts, "refused": str(unknown)}


def own_lines(statement: Cursor) -> list[int]:
    """Return the lines that run whenever a statement does: those before its body, if it has one."""
    kind, first = kind_name(statement), statement.extent.start.line
    if kind in _WITHOUT_LINES:
        return []
    if kind not in _HAVE_BODIES:
        return list(range(first, statement.extent.end.line + 1))
    children = list(statement.get_children())
    head = [next(filter(is_expression, children))] if kind == "IF_STMT" else children[:-1]
    return list(range(first, max([first, *(child.extent.end.line for child in head)]) + 1))


class _Statements(Calls):
    _result_type: Type

    def function(self, function: Cursor) -> dict[str, Any]:
        kind, self._result_type = kind_name(function), function.result_type
        has_this = kind != "FUNCTION_DECL" and not function.is_static_method()
        parameters = list(function.get_arguments())
        slots = [0] * has_this + [self.slot_for(parameter) for parameter in parameters]
        body = child_of_kind(function, "COMPOUND_STMT")
        if body is None:
            raise UnknownConstructError(f"the function {function.spelling}, which has no body")
        steps = self._member_initialisers(function) if kind == "CONSTRUCTOR" else []
        return {
            "parameters": slots,
            "parameter_types": [_parameter_type(parameter.type) for parameter in parameters],
            "body": [*([[], ["do", step]] for step in steps), *self._block(body)],
            "slots": self.slots,
        }

    def _member_initialisers(self, constructor: Cursor) -> list[Node]:
        this, children = self._cxx_this_expr(constructor), list(constructor.get_children())
        written = [
            (member.referenced, value)
            for member, value in pairwise(children)
            if kind_name(member) == "MEMBER_REF"
        ]
        if len(written) != len(operands(constructor)):
            raise UnknownConstructError("a constructor that calls another")
        steps = self.default_members(constructor.semantic_parent.type, this)
        for field, value in sorted(written, key=lambda pair: pair[0].get_field_offsetof()):
            steps.append(self.initialise(field_of(this, field), field.type, value))
        return steps

    def closure(self, cursor: Cursor) -> Node:
        """A lambda uses the variables of the function around it, as `[&]` does."""
        tokens = [token.spelling for token in cursor.get_tokens()]
        captures = "".join(tokens[1 : tokens.index("]")]) if tokens[:1] == ["["] else "?"
        if captures and not all(part.startswith("&") for part in captures.split(",")):
            raise UnknownConstructError("a lambda that captures by copy, or comes from a macro")
        children = list(cursor.get_children())
        slots = [self.slot_for(child) for child in children if kind_name(child) == "PARM_DECL"]
        outer_type, self._result_type = self._result_type, None
        try:
            return ["lambda", slots, self._block(children[-1])]
        finally:
            self._result_type = outer_type

    def _block(self, cursor: Cursor) -> list[Node]:
        """Return a pair of lines and a statement for each statement in `cursor`."""
        kind = kind_name(cursor)
        if kind in ("COMPOUND_STMT", "UNEXPOSED_STMT"):  # The second wraps `#pragma unroll`.
            children = list(cursor.get_children())
            if kind == "COMPOUND_STMT" or len(children) == 1:
                return [pair for child in children for pair in self._block(child)]
        if kind == "NULL_STMT":
            return []
        try:
            return [[own_lines(cursor), self._statement(cursor)]]
        except UnknownConstructError as unknown:
            return [[[cursor.extent.start.line], ["do", ["unknown", str(unknown)]]]]

    def _statement(self, cursor: Cursor) -> Node:
        if is_expression(cursor):
            return ["do", self.value(cursor)]
        lower = getattr(self, f"_{kind_name(cursor).lower()}", None)
        if lower is None:
            raise UnknownConstructError(describe(cursor))
        node: Node = lower(cursor, list(cursor.get_children()))
        return node

    def _decl_stmt(self, cursor: Cursor, children: list[Cursor]) -> Node:
        if any(kind_name(child) == "UNEXPOSED_DECL" for child in children):
            raise UnknownConstructError("a structured binding")
        variables = [child for child in children if kind_name(child) == "VAR_DECL"]
        return ["do", ["sequence", list(map(self.declare, variables))]]

    def _break_stmt(self, cursor: Cursor, children: list[Cursor]) -> Node:
        return ["break"]

    def _continue_stmt(self, cursor: Cursor, children: list[Cursor]) -> Node:
        return ["continue"]

    def _return_stmt(self, cursor: Cursor, children: list[Cursor]) -> Node:
        if not children:
            return ["return", None]
        if self._result_type is None:
            return ["return", self.value(children[0])]
        return ["return", self.initial_value(children[0], self._result_type)]

    def _condition(self, children: list[Cursor]) -> tuple[Node, list[Cursor]]:
        """Lower a condition with what it declares, and return the children that follow it."""
        index = next(i for i, child in enumerate(children) if is_expression(child))
        steps = [
            self.declare(child) if kind_name(child) == "VAR_DECL" else self._statement(child)[1]
            for child in children[:index]
        ]
        return ["sequence", [*steps, self.value(children[index])]], children[index + 1 :]

    def _if_stmt(self, cursor: Cursor, children: list[Cursor]) -> Node:
        condition, branches = self._condition(children)
        if len(branches) > 2 or name_of(next(filter(is_expression, children)).type) != "bool":
            raise UnknownConstructError("an if statement that begins with an expression")
        otherwise = self._block(branches[1]) if len(branches) == 2 else []
        return ["if", condition, self._block(branches[0]), otherwise]

    def _while_stmt(self, cursor: Cursor, children: list[Cursor]) -> Node:
        condition, (body,) = self._condition(children)
        return ["loop", None, condition, None, self._block(body), True]

    def _do_stmt(self, cursor: Cursor, children: list[Cursor]) -> Node:
        return ["loop", None, self.value(children[1]), None, self._block(children[0]), False]

    def _for_stmt(self, cursor: Cursor, children: list[Cursor]) -> Node:
        start, condition, step = _for_parts(cursor, children[:-1])
        return [
            "loop",
            start and self._statement(start)[1],
            condition and self.value(condition),
            step and self.value(step),
            self._block(children[-1]),
            True,
        ]

    def _switch_stmt(self, cursor: Cursor, children: list[Cursor]) -> Node:
        value, (body,) = self._condition(children)
        cases: list[Node] = []
        statements = body.get_children() if kind_name(body) == "COMPOUND_STMT" else [body]
        for statement in statements:
            while kind_name(statement) in _LABELS:
                *label, statement = statement.get_children()
                if len(label) > 1:
                    raise UnknownConstructError("a range of cases")
                cases.append([constant(label[0]) if label else None, []])
            if not cases:
                raise UnknownConstructError("a statement before the first case")
            cases[-1][1] += self._block(statement)
        return ["switch", value, cases]


def _for_parts(loop: Cursor, parts: list[Cursor]) -> list[Cursor | None]:
    """Return the three parts of a `for`. Libclang leaves out the empty ones without a trace."""
    if any(kind_name(part) == "VAR_DECL" for part in parts):
        raise UnknownConstructError("a declaration in the condition of a for loop")
    if len(parts) == 3:
        return list(parts)
    tokens = list(loop.get_tokens())
    if not tokens or tokens[0].spelling != "for" or tokens[0].location != loop.location:
        raise UnknownConstructError("a for loop with an empty part in a macro")
    semicolons = [token.location.offset for token in tokens if token.spelling == ";"][:2]
    found: list[Cursor | None] = [None, None, None]
    for part in parts:
        found[sum(part.extent.start.offset > offset for offset in semicolons)] = part
    return found


def _parameter_type(cpp_type: Type) -> str:
    """Name a parameter's type. A class gets its C++ name, so that a caller can convert to it."""
    if is_array(cpp_type):
        return "ptr"
    if name_of(cpp_type) == "object":
        return str(referent(cpp_type).spelling).removeprefix("const ")
    return f"{name_of(cpp_type)}&" if is_reference(cpp_type) else name_of(cpp_type)
