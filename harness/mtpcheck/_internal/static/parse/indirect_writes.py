"""Recognises the code that sets an attribute without writing `target.name = value`."""

import ast
import re
from typing import Final

from mtpcheck._internal.static.parse import ir

#: Methods that take an attribute's name first, and set it on their receiver.
REGISTER_METHODS: Final = frozenset(
    {"register_buffer", "register_parameter", "register_module", "add_module"}
    | {"add_sublayer", "add_parameter"}
)
#: The last names of the callees that `in_call` knows.
SETTERS: Final = REGISTER_METHODS | {"setattr", "__setattr__", "object", "update_wrapper"}
#: The methods of a dictionary that add keys.
FILLS_DICT: Final = frozenset({"update", "setdefault", "__setitem__"})


def in_call(name: str, call: ir.Call, receiver: ir.Expr | None) -> tuple[ir.Expr, int] | None:
    """The object that a call sets an attribute on, and the position of the attribute's name.

    The position is -1 if no argument gives it. `receiver` is the `self` of the calling method.
    """
    callee, args = ir.unwrap(call.callee), call.args
    owner = callee.owner if type(callee) is ir.Attr else None
    if not args:
        return None
    if name == "update_wrapper":
        return args[0], -1
    if name == "object":  # `mock.patch.object(target, name)`
        return (args[0], 1) if owner and len(args) > 1 else None
    if name in REGISTER_METHODS or (name == "__setattr__" and len(args) == 2):
        target = receiver if type(owner) is ir.Super else owner
        return (target, 0) if target else None
    return (args[0], 1) if len(args) > 2 else None


def owner_of_dict(expr: ir.Expr) -> ir.Expr | None:
    """The `x` of `x.__dict__` and of `vars(x)`."""
    expr = ir.unwrap(expr)
    if type(expr) is ir.Attr and expr.name == "__dict__":
        return expr.owner
    if type(expr) is ir.Call and expr.args and ir.last_name(expr.callee) == "vars":
        return expr.args[0]
    return None


def literal_names(expr: ir.Expr) -> list[ir.Expr]:
    """The identifiers that a literal, or the variable of a loop over literals, may hold."""
    if type(expr) is ir.Item:
        return literal_names(expr.iterable)
    if type(expr) is ir.Tuple or type(expr) is ir.List:
        return [name for item in expr.items for name in literal_names(item)]
    is_name = type(expr) is ir.Const and type(expr.value) is str and expr.value.isidentifier()
    return [expr] if is_name else []


def name_pattern(node: ast.expr) -> str:
    """A regular expression for the strings that an f-string or a concatenation can give."""
    if type(node) is ast.Constant and isinstance(node.value, str):
        return re.escape(node.value)
    if type(node) is ast.JoinedStr:
        return "".join(map(name_pattern, node.values))
    if type(node) is ast.BinOp and type(node.op) is ast.Add:
        return name_pattern(node.left) + name_pattern(node.right)
    return ir.ANY_NAME
