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

import numpy as np
import triton.language as tl
from triton.runtime.autotuner import Autotuner, Heuristics
from triton.runtime.interpreter import InterpretedFunction

from mtpcheck._internal.worker.kernels.triton import control_flow, language
from mtpcheck._internal.worker.kernels.triton.faults import NotInterpretedError
from mtpcheck._internal.worker.kernels.triton.values import NUMBERS, as_scalar
from mtpcheck._internal.worker.line_coverage import add_probes

_HELPERS = {
    "_as_scalar_": as_scalar,
    "_boolean_operation_": control_flow.boolean_operation,
    "_conditional_": control_flow.conditional,
    "_logical_not_": control_flow.logical_not,
}
_NO_ARGUMENTS = ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])


def _call(helper: str, place: ast.AST, *arguments: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(ast.Name(helper, ast.Load()), list(arguments), []), place)


class _Rewriter(ast.NodeTransformer):
    """Replaces the syntax that a class cannot overload with calls, and drops annotations.

    That syntax is assignment, `and`, `or`, `not` and the conditional expression.
    """

    def visit_Assign(self, node: ast.Assign | ast.AnnAssign) -> ast.AST:
        self.generic_visit(node)
        if node.value is None:
            raise NotInterpretedError("an annotation with no value")
        node.value = _call("_as_scalar_", node.value, node.value)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value and "constexpr" in ast.unparse(node.annotation):
            return self.generic_visit(node)
        return self.visit_Assign(node)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        if not isinstance(node.target, ast.Name):
            raise NotInterpretedError("an augmented assignment to anything but a name")
        value = ast.BinOp(ast.Name(node.target.id, ast.Load()), node.op, node.value)
        assignment = ast.Assign([node.target], ast.copy_location(value, node))
        return self.visit_Assign(ast.copy_location(assignment, node))

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        branches = (ast.Lambda(_NO_ARGUMENTS, value) for value in (node.body, node.orelse))
        return _call("_conditional_", node, node.test, *branches)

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


def _namespace_of(module: str) -> Any:
    return language.LIBDEVICE if module.endswith(".libdevice") else language.LANGUAGE


def constant(value: Any) -> Any:
    """Convert a global or a `constexpr` argument to what a rewritten function must see."""
    if value is None or type(value) in NUMBERS:
        return value
    if isinstance(value, int):  # a member of an IntEnum
        return int(value)
    if isinstance(value, tl.constexpr):
        return constant(value.value)
    if isinstance(value, Heuristics | Autotuner):  # They do nothing when a kernel calls another.
        return constant(value.fn)
    if isinstance(value, ModuleType) and value.__name__.startswith("triton.language"):
        return _namespace_of(value.__name__)
    function = value.fn if isinstance(value, InterpretedFunction) else value
    if inspect.isfunction(function) and function.__module__.startswith("triton.language"):
        # An alias, such as `exp = tl.exp`. One that is unknown is refused only when it is called.
        namespace = _namespace_of(function.__module__)
        return lambda *args, **kwargs: getattr(namespace, function.__name__)(*args, **kwargs)
    if isinstance(value, InterpretedFunction):
        return lambda *args, **kwargs: rewritten(function)(*args, **kwargs)
    return value.item() if isinstance(value, np.generic) else value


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
    scope = control_flow.BUILTINS | _HELPERS | scope | {"__name__": function.__module__}
    exec(code, scope)
    result: Callable[..., Any] = scope[definition.name]
    return result
