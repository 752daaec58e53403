"""Rewrites a Triton function into a Python function that works on blocks.

The new function keeps the kernel's file name and line numbers, for tracebacks and coverage.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable
from functools import cache
from types import CodeType, ModuleType
from typing import Any

import triton.language as tl
from triton.runtime.autotuner import Autotuner, Heuristics
from triton.runtime.interpreter import InterpretedFunction

from mtpcheck._internal.worker.kernels.triton import language
from mtpcheck._internal.worker.line_coverage import add_probes

_HELPERS = {
    f"_{f.__name__}_": f
    for f in (language.as_scalar, language.boolean_operation, language.logical_not)
}
_NO_ARGUMENTS = ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])


def _call(helper: str, place: ast.AST, *arguments: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(ast.Name(helper, ast.Load()), list(arguments), []), place)


class _Rewriter(ast.NodeTransformer):
    """Replaces the syntax that a class cannot overload with calls, and drops annotations.

    That syntax is assignment, `and`, `or` and `not`.
    """

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.value, ast.Tuple):
            node.value.elts = [_call("_as_scalar_", part, part) for part in node.value.elts]
        else:
            node.value = _call("_as_scalar_", node.value, node.value)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        parts = (ast.Lambda(_NO_ARGUMENTS, value) for value in node.values)
        return _call(
            "_boolean_operation_", node, ast.Constant(isinstance(node.op, ast.And)), *parts
        )

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _call("_logical_not_", node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_arg(self, node: ast.arg) -> ast.AST:
        node.annotation = None
        return node


def constant(value: Any) -> Any:
    """Convert a global or a `constexpr` argument to what a rewritten function must see."""
    if isinstance(value, tl.constexpr):
        return constant(value.value)
    if isinstance(value, Heuristics | Autotuner):  # They do nothing when a kernel calls another.
        return constant(value.fn)
    source = getattr(
        value.fn if isinstance(value, InterpretedFunction) else value, "__module__", ""
    )
    if callable(value) and str(source).startswith("triton.language"):  # as after `exp = tl.exp`
        return getattr(language.LANGUAGE, getattr(value, "__name__", ""), value)
    if isinstance(value, InterpretedFunction):
        return lambda *args, **kwargs: rewritten(value.fn)(*args, **kwargs)
    if value is tl:
        return language.LANGUAGE
    if isinstance(value, ModuleType) and value.__name__.endswith((".libdevice", "language.math")):
        return language.MATH
    return value


def _names(code: CodeType) -> set[str]:
    """Return the global and attribute names that this code and its nested code use."""
    return set(code.co_names).union(*(_names(c) for c in code.co_consts if isinstance(c, CodeType)))


@cache
def rewritten(function: Any) -> Callable[..., Any]:
    """Compile a kernel's source with this package's `tl` in place of Triton's."""
    lines, first_line = inspect.getsourcelines(function)
    tree = ast.parse(textwrap.dedent("".join(lines)))
    [definition] = tree.body
    assert isinstance(definition, ast.FunctionDef)
    definition.decorator_list, definition.returns = [], None
    tree = ast.increment_lineno(ast.fix_missing_locations(_Rewriter().visit(tree)), first_line - 1)
    add_probes(tree, function.__code__.co_filename, is_kernel=True)
    code = compile(tree, function.__code__.co_filename, "exec")
    visible = function.__globals__ | inspect.getclosurevars(function).nonlocals
    scope = {name: constant(visible[name]) for name in _names(code) if name in visible}
    scope = language.BUILTINS | _HELPERS | scope
    exec(code, scope)
    result: Callable[..., Any] = scope[definition.name]
    return result
