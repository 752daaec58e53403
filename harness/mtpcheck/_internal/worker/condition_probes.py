"""Records how the conditions in changed files come out, so that the search can aim at them.

    if size == 7 and eager:    -->    if outcome(key, first(key, size) == then(key, 7))
                                          and outcome(key2, True if eager else False):

Each probe returns its last argument. The engine's own code still compares and tests the values, so
it does that as often as before, and an exception comes from the same line.
"""

import ast
import builtins
import sys
from typing import Any

import numpy as np

from mtpcheck._internal.worker.trace import TRACE

_MODULE = "__mtpcheck_conditions__"
_NUMBERS = (int, float, np.integer, np.floating)
_NUMERIC_OPERATORS = (ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE)
#: Testing the truth of these cannot fail, and has no effect.
_PLAIN_TYPES = frozenset({bool, np.bool_, type(None), int, float, str, list, tuple, dict, set})

_left_operands: dict[str, float | None] = {}


def first(key: str, value: Any) -> Any:
    is_number = issubclass(type(value), _NUMBERS) and -1e18 < value < 1e18
    _left_operands[key] = float(value) if is_number else None
    return value


def then(key: str, value: Any) -> Any:
    left = _left_operands.get(key)
    first(key, value)
    if left is not None and (right := _left_operands[key]) is not None:
        TRACE.note_condition(key, abs(left - right))
    return value


def outcome(key: str, value: Any) -> Any:
    if type(value) in _PLAIN_TYPES:
        TRACE.conditions[f"{key}:{bool(value)}"] = 0.0
    return value


def add_condition_probes(statement: ast.stmt, filename: str) -> None:
    """Probe the conditions of one statement in place, but not those of the statements in it."""
    setattr(builtins, _MODULE, sys.modules[__name__])
    _Prober(filename).probe_parts(statement)


class _Prober:
    def __init__(self, filename: str) -> None:
        self._filename = filename

    def probe_parts(self, node: ast.AST, is_test: bool = False) -> None:
        """`is_test` says that nothing but the node's truth value is used."""
        for name, value in ast.iter_fields(node):
            if name in ("annotation", "returns", "pattern"):
                continue
            tested = name in ("test", "ifs", "guard") or _is_not(node)
            tested |= is_test and isinstance(node, ast.BoolOp)
            if isinstance(value, list):
                value[:] = [self._probed(item, tested, node) for item in value]
            else:
                setattr(node, name, self._probed(value, tested, node))

    def _probed(self, node: Any, is_test: bool, parent: ast.AST) -> Any:
        if not isinstance(node, ast.AST) or isinstance(node, ast.stmt | ast.Constant):
            return node
        self.probe_parts(node, is_test)
        if not isinstance(node, ast.expr) or isinstance(node, ast.BoolOp) or _is_not(node):
            return node
        if isinstance(node, ast.Compare):
            if all(isinstance(operator, _NUMERIC_OPERATORS) for operator in node.ops):
                node.left = self._call("first", node, node.left)
                node.comparators = [self._call("then", node, part) for part in node.comparators]
        elif not (is_test or isinstance(parent, ast.BoolOp)):
            return node
        if not is_test:
            return self._call("outcome", node, node)
        truth = ast.IfExp(node, ast.Constant(True), ast.Constant(False))
        return self._call("outcome", node, ast.copy_location(truth, node))

    def _call(self, probe: str, condition: ast.expr, value: ast.expr) -> ast.expr:
        key = ast.Constant(f"{self._filename}:{condition.lineno}:{condition.col_offset}")
        function = ast.Attribute(ast.Name(_MODULE, ast.Load()), probe, ast.Load())
        call = ast.copy_location(ast.Call(function, [key, value], []), value)
        call.end_lineno, call.end_col_offset = call.lineno, call.col_offset
        return ast.fix_missing_locations(call)


def _is_not(node: ast.AST) -> bool:
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
