"""Matches definitions and calls by name alone, and binds them with `inspect`.

The benchmarks choose their cases with this, so that mtpcheck's own resolver cannot bias them.
"""

import ast
import inspect
from dataclasses import dataclass
from inspect import Parameter

Definition = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Defined:
    """A function, method or constructor. `owner` is its class, or ""."""

    name: str  # for a constructor, the name of the class
    owner: str
    node: Definition

    def signature(self) -> inspect.Signature:
        """The signature as a caller sees it, without `self`."""
        args = self.node.args
        positional = args.posonlyargs + args.args
        required = len(positional) - len(args.defaults)
        parameters = [
            Parameter(
                arg.arg,
                Parameter.POSITIONAL_OR_KEYWORD,
                default=Parameter.empty if position < required else None,
            )
            for position, arg in enumerate(positional)
        ]
        if self.owner and "staticmethod" not in map(ast.unparse, self.node.decorator_list):
            parameters = parameters[1:]
        if args.vararg:
            parameters.append(Parameter(args.vararg.arg, Parameter.VAR_POSITIONAL))
        parameters += [
            Parameter(arg.arg, Parameter.KEYWORD_ONLY, default=None if default else Parameter.empty)
            for arg, default in zip(args.kwonlyargs, args.kw_defaults, strict=True)
        ]
        if args.kwarg:
            parameters.append(Parameter(args.kwarg.arg, Parameter.VAR_KEYWORD))
        return inspect.Signature(parameters)

    def takes(self, call: ast.Call) -> bool:
        try:
            self.signature().bind(
                *call.args, **{str(keyword.arg): None for keyword in call.keywords}
            )
        except TypeError:
            return False
        return True


def definitions(tree: ast.Module) -> list[Defined]:
    """The functions of a module and the methods of its classes."""
    found = [Defined(node.name, "", node) for node in tree.body if isinstance(node, Definition)]
    for cls in (node for node in tree.body if isinstance(node, ast.ClassDef)):
        for node in cls.body:
            if isinstance(node, Definition):
                found.append(
                    Defined(cls.name if node.name == "__init__" else node.name, cls.name, node)
                )
    return found


def called_name(call: ast.Call) -> str:
    callee = call.func.value if isinstance(call.func, ast.Subscript) else call.func
    return getattr(callee, "attr", None) or getattr(callee, "id", "")


def calls(tree: ast.Module) -> dict[str, list[ast.Call]]:
    """The calls whose arguments are all written out, by the name that is called."""
    found: dict[str, list[ast.Call]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            starred = any(isinstance(argument, ast.Starred) for argument in node.args)
            if not starred and all(keyword.arg for keyword in node.keywords):
                found.setdefault(called_name(node), []).append(node)
    return found
