"""From a Triton function to a Python one, with the same file and lines, that works on blocks."""

import ast
import inspect
import textwrap
from collections.abc import Callable
from functools import cache
from types import CodeType, ModuleType
from typing import Any

import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction

from mtpcheck._internal.worker.kernels.triton import language
from mtpcheck._internal.worker.line_coverage import add_probes

_HELPERS = {f"_{f.__name__}_": f for f in (language.assigned, language.junction, language.negation)}
_NO_ARGUMENTS = ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])


def _call(helper: str, place: ast.AST, *arguments: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(ast.Name(helper, ast.Load()), list(arguments), []), place)


class _Rewriter(ast.NodeTransformer):
    """Covers what Python does not let a class define, and drops annotations."""

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.value, ast.Tuple):
            node.value.elts = [_call("_assigned_", part, part) for part in node.value.elts]
        else:
            node.value = _call("_assigned_", node.value, node.value)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        parts = (ast.Lambda(_NO_ARGUMENTS, value) for value in node.values)
        return _call("_junction_", node, ast.Constant(isinstance(node.op, ast.And)), *parts)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _call("_negation_", node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_arg(self, node: ast.arg) -> ast.AST:
        node.annotation = None
        return node


def constant(value: Any) -> Any:
    """A global or a `constexpr` argument, as a rewritten function must see it."""
    if isinstance(value, tl.constexpr):
        return constant(value.value)
    if isinstance(value, InterpretedFunction):
        return lambda *args, **kwargs: rewritten(value.fn)(*args, **kwargs)
    if value is tl:
        return language.LANGUAGE
    if isinstance(value, ModuleType) and value.__name__.endswith((".libdevice", "language.math")):
        return language.MATH
    return value


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(c) for c in code.co_consts if isinstance(c, CodeType)))


@cache
def rewritten(function: Any) -> Callable[..., Any]:
    lines, first = inspect.getsourcelines(function)
    tree = ast.parse(textwrap.dedent("".join(lines)))
    [definition] = tree.body
    assert isinstance(definition, ast.FunctionDef)
    definition.decorator_list, definition.returns = [], None
    tree = ast.increment_lineno(ast.fix_missing_locations(_Rewriter().visit(tree)), first - 1)
    add_probes(tree, function.__code__.co_filename)
    code = compile(tree, function.__code__.co_filename, "exec")
    seen = function.__globals__ | inspect.getclosurevars(function).nonlocals
    scope = {name: constant(seen[name]) for name in _names(code) if name in seen}
    scope = language.BUILTINS | _HELPERS | scope
    exec(code, scope)
    result: Callable[..., Any] = scope[definition.name]
    return result
