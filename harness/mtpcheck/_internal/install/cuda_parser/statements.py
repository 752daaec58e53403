"""Lowers statements."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from mtpcheck._internal.install.cuda_parser.calls import Calls
from mtpcheck._internal.install.cuda_parser.cpp_types import (
    Node,
    UnknownConstructError,
    element_of,
    is_array,
    is_scalar,
    name_of,
    referent,
    size_of,
)
from mtpcheck._internal.install.cuda_parser.expressions import describe, memory
from mtpcheck._internal.install.cuda_parser.libclang import (
    Cursor,
    Identity,
    Type,
    children_of,
    constant,
    descendants,
    is_expression,
    kind_name,
    printed,
)

# These match a function as clang prints it, with each statement on a line of its own.
_IF_WITH_TWO_PARTS = re.compile(rb"^ *(} else )?(else )?if (constexpr )?\(.*;", re.M)
_RANGE_WITH_TWO_PARTS = re.compile(rb"^ *for \([^;\n]*;[^;\n]*$", re.M)
_SWITCH_WITH_TWO_PARTS = re.compile(rb"^ *switch \(.*;", re.M)
#: `UNEXPOSED_DECL` is a structured binding.
_DECLARATIONS = ("VAR_DECL", "UNEXPOSED_DECL")
_LABELS = ("CASE_STMT", "DEFAULT_STMT")
_LOOPS = ("FOR_STMT", "WHILE_STMT", "DO_STMT")
_HAVE_BODIES = ("IF_STMT", "FOR_STMT", "WHILE_STMT", "SWITCH_STMT", "CXX_FOR_RANGE_STMT")
_WITHOUT_LINES = ("COMPOUND_STMT", "UNEXPOSED_STMT", "DO_STMT", "NULL_STMT", "LABEL_STMT", *_LABELS)


@contextmanager
def refusing_surprises() -> Iterator[None]:
    """Turn any failure of the parser into `UnknownConstructError`, so that its process survives."""
    try:
        yield
    except UnknownConstructError:
        raise
    except RecursionError:
        raise UnknownConstructError("C++ that is nested so deeply") from None
    except Exception as error:
        raise UnknownConstructError(f"C++ on which its parser fails with {error!r}") from error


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


class Statements(Calls):
    #: The result type of the function, or of the innermost lambda in it.
    result_type: Type

    def block(self, cursor: Cursor) -> list[Node]:
        """Return a pair of lines and a statement for each statement in `cursor`."""
        kind = kind_name(cursor)
        if kind in ("COMPOUND_STMT", "UNEXPOSED_STMT"):  # `UNEXPOSED_STMT` wraps `#pragma unroll`.
            children = children_of(cursor)
            if kind == "COMPOUND_STMT" or len(children) == 1:
                return self._labelled_block(children)
        if kind == "NULL_STMT":
            return []
        try:
            with refusing_surprises():
                return [[own_lines(cursor), self._statement(cursor)]]
        except UnknownConstructError as unknown:
            return [[[cursor.extent.start.line], ["do", self.unknown(unknown)]]]

    def _labelled_block(self, children: list[Cursor]) -> list[Node]:
        """Lower a block. The statements from a `goto` to its label become a block that it exits."""
        pairs: list[Node] = []
        for child in children:
            while kind_name(child) == "LABEL_STMT":
                label, (child,) = child.spelling, children_of(child)
                jumping = [i for i, pair in enumerate(pairs) if _connect_jumps(pair, label)]
                if jumping:
                    pairs[jumping[0] :] = [[[], ["until_label", label, pairs[jumping[0] :]]]]
            pairs += self.block(child)
        return pairs

    def _goto_stmt(self, cursor: Cursor, children: list[Cursor]) -> Node:
        return ["goto", children[0].spelling, False]

    def _statement(self, cursor: Cursor) -> Node:
        if is_expression(cursor):
            return ["do", self.value(cursor)]
        lower = getattr(self, f"_{kind_name(cursor).lower()}", None)
        if lower is None:
            raise UnknownConstructError(describe(cursor))
        node: Node = lower(cursor, children_of(cursor))
        return [*node, _polls(cursor)] if kind_name(cursor) in _LOOPS else node

    def _decl_stmt(self, cursor: Cursor, children: list[Cursor]) -> Node:
        variables = [child for child in children if kind_name(child) in _DECLARATIONS]
        return ["do", ["sequence", list(map(self.declare, variables))]]

    def _break_stmt(self, cursor: Cursor, children: list[Cursor]) -> Node:
        return ["break"]

    def _continue_stmt(self, cursor: Cursor, children: list[Cursor]) -> Node:
        return ["continue"]

    def _return_stmt(self, cursor: Cursor, children: list[Cursor]) -> Node:
        if not children:
            return ["return", None]
        return ["return", self.initial_value(children[0], self.result_type)]

    def _condition(self, head: list[Cursor]) -> Node:
        """Lower a condition, which is the last cursor, after what comes before it."""
        # Libclang puts the condition's own variable first, though it is declared last.
        before = sorted(head[:-1], key=lambda part: kind_name(part) == "VAR_DECL")
        steps = [
            self.declare(part) if kind_name(part) == "VAR_DECL" else self._statement(part)[1]
            for part in before
            if kind_name(part) != "NULL_STMT"
        ]
        return ["sequence", [*steps, self.value(head[-1])]]

    def _if_stmt(self, cursor: Cursor, children: list[Cursor]) -> Node:
        index = next(i for i, child in enumerate(children) if is_expression(child))
        condition, *branches = children[index:]
        # `if (a; b) c;` and `if (a) b; else c;` have the same children.
        is_ambiguous = len(branches) == 2 and _is_bool(branches[0])
        if (
            len(branches) > 2
            or not _is_bool(condition)
            or (is_ambiguous and _IF_WITH_TWO_PARTS.search(printed(self.function)))
        ):
            raise UnknownConstructError("an if statement that begins with an expression")
        test, then = self._condition(children[: index + 1]), self.block(branches[0])
        return ["if", test, then, self.block(branches[1]) if len(branches) == 2 else []]

    def _while_stmt(self, cursor: Cursor, children: list[Cursor]) -> Node:
        return ["loop", None, self._condition(children[:-1]), None, self.block(children[-1]), True]

    def _do_stmt(self, cursor: Cursor, children: list[Cursor]) -> Node:
        return ["loop", None, self.value(children[1]), None, self.block(children[0]), False]

    def _for_stmt(self, cursor: Cursor, children: list[Cursor]) -> Node:
        start, condition, step = _for_parts(cursor, children[:-1])
        return [
            "loop",
            start and self._statement(start)[1],
            condition and self.value(condition),
            step and self.value(step),
            self.block(children[-1]),
            True,
        ]

    def _cxx_for_range_stmt(self, cursor: Cursor, children: list[Cursor]) -> Node:
        """Lower a range-based `for` to an indexed loop, with `*__begin` as the current element."""
        # Libclang does not expose an init-statement.
        if _RANGE_WITH_TWO_PARTS.search(printed(self.function)):
            raise UnknownConstructError("a loop that begins with a statement, and has a range")
        variable, collection, body = children
        iterator = next(c for c in descendants(variable) if c.spelling.startswith("__begin"))
        keep, items = self.kept(self.value(collection))
        start, index = self.kept(["const", "i64", 0], "i64")
        cpp_type = collection.type
        if is_array(cpp_type):
            size = size_of(element_of(cpp_type))
            count = ["const", "i64", size_of(cpp_type) // size]
            element = memory(element_of(cpp_type), ["offset", items, index, size])
        elif name_of(cpp_type) == "object":
            count = ["builtin", "list.size", "i64", None, ["object"], [items]]
            element = ["item", name_of(element_of(iterator.type)), items, index]
            element = element if is_scalar(element_of(iterator.type)) else ["load", element]
        else:
            raise UnknownConstructError(f"a loop over {referent(cpp_type).spelling}")
        self.iterators[Identity(iterator.referenced)] = element
        return [
            "loop",
            ["sequence", [keep, start]],
            ["compare", "<", "i64", index, count],
            ["update", index[1], "+", "i64", ["const", "i64", 1], False],
            [[[], ["do", self.declare(variable)]], *self.block(body)],
            True,
        ]

    def _switch_stmt(self, cursor: Cursor, children: list[Cursor]) -> Node:
        # Libclang does not expose an init-statement.
        if _SWITCH_WITH_TWO_PARTS.search(printed(self.function)):
            raise UnknownConstructError("a switch that begins with a statement")
        value, body = self._condition(children[:-1]), children[-1]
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
            if _has_label(statement):
                raise UnknownConstructError("a case inside another statement")
            pairs = self.block(statement)
            if kind_name(statement) == "DECL_STMT" and _only_reserves(pairs[0][1][1]):
                # A later case may use such a variable, so every thread declares it.
                value[1].insert(-1, pairs[0][1][1])
                pairs[0][1] = ["do", ["sequence", []]]
            cases[-1][1] += pairs
        return ["switch", value, cases]


def _polls(loop: Cursor) -> bool:
    """Say whether a loop may wait for another thread, by using atomics or volatile memory."""
    children = children_of(loop)
    body = children.pop(0 if kind_name(loop) == "DO_STMT" else -1)
    for part in (part for child in children for part in [child, *descendants(child)]):
        is_atomic = kind_name(part) == "CALL_EXPR" and part.spelling.startswith("atomic")
        if is_atomic or (is_expression(part) and referent(part.type).is_volatile_qualified()):
            return True
    calls = (part for part in descendants(body) if kind_name(part) == "CALL_EXPR")
    return any(call.spelling in ("atomicCAS", "atomicExch") for call in calls)


def _is_bool(cursor: Cursor) -> bool:
    return is_expression(cursor) and cursor.type.get_canonical().spelling.endswith("bool")


def _has_label(statement: Cursor) -> bool:
    if kind_name(statement) == "SWITCH_STMT" or is_expression(statement):
        return False
    return kind_name(statement) in _LABELS or any(map(_has_label, children_of(statement)))


def _only_reserves(node: Node | None) -> bool:
    """Say whether a lowered declaration only makes room for variables, and computes nothing."""
    if node is None or node[0] in ("allocate", "shared"):
        return True
    if node[0] == "declare":
        return _only_reserves(node[2])
    if node[0] != "sequence":
        return False
    is_struct = len(node[1]) == 2 and node[1][0][0] == "declare" and node[1][1][0] == "load"
    return all(map(_only_reserves, node[1][:1] if is_struct else node[1]))


def _for_parts(loop: Cursor, parts: list[Cursor]) -> list[Cursor | None]:
    """Return the three clauses of a `for`, with None for the empty ones, which libclang omits."""
    if any(kind_name(part) == "VAR_DECL" for part in parts):
        raise UnknownConstructError("a declaration in the condition of a for loop")
    if len(parts) in (0, 3):
        return list(parts) or [None] * 3
    tokens = list(loop.get_tokens())
    if not tokens or tokens[0].spelling != "for" or tokens[0].location != loop.location:
        raise UnknownConstructError("a for loop with an empty part in a macro")
    depth, semicolons = 0, []
    for token in tokens[1:]:
        depth += (token.spelling in ("(", "{")) - (token.spelling in (")", "}"))
        if depth == 0 and token.spelling == ")":
            break
        if depth == 1 and token.spelling == ";":
            semicolons.append(token.location.offset)
    if len(semicolons) != 2:
        raise UnknownConstructError("a for loop whose semicolons come from a macro")
    found: list[Cursor | None] = [None, None, None]
    for part in parts:
        found[sum(part.extent.start.offset > offset for offset in semicolons)] = part
    return found


def _connect_jumps(node: object, label: str) -> bool:
    """Mark each `goto` to this label as one that goes forward and outward. Say if there is any."""
    if not isinstance(node, list) or node[:1] == ["lambda"]:
        return False
    if node[:2] == ["goto", label]:
        node[2] = True
        return True
    # `any` would stop at the first goto, and leave the others unmarked.
    return sum(_connect_jumps(part, label) for part in node) > 0
