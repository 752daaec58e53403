"""Reads a call's arguments, expanding `*` and `**` where their content is known."""

from typing import NamedTuple

from mtpcheck._internal.static.infer.binding import CallShape
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.worker.kernels.cuda.signature import Signature


class _Keys(NamedTuple):
    """The string keys of a dictionary."""

    always: list[str]  # present on every path
    ever: list[str]  # present on some path
    complete: bool  # whether it can have no others


def argument_for(signature: Signature, name: str, call: ir.Call, implicit: int) -> ir.Expr | None:
    """The expression that a call passes for a parameter, if that can be told."""
    if name in call.keyword_names:
        return call.keyword(name)
    positional = signature.positional
    position = positional.index(name) - implicit if name in positional else -1
    if 0 <= position < len(call.args) and ir.Star not in map(type, call.args[: position + 1]):
        return call.args[position]
    return None


def shape_of(call: ir.Call) -> CallShape:
    names = call.keyword_names
    count, more_positional = len(call.args), False
    for argument in call.args:
        if type(argument) is ir.Star:
            length = length_of(argument.iterable)
            count += (length or 0) - 1
            more_positional |= length is None
    if None not in names:
        # This runs for most calls of a tree, and `tuple.__new__` is twice as fast as the class.
        return tuple.__new__(CallShape, (count, names, more_positional, False, ()))
    keywords = [name for name in names if name]
    conditional: list[str] = []
    complete = True
    for name, value in call.keywords():
        if name is None:
            keys = _keys(value, {})
            extra = [key for key in keys.ever if key not in keys.always and key not in keywords]
            keywords += keys.always + extra
            conditional += extra
            complete &= keys.complete
    return CallShape(count, tuple(keywords), more_positional, not complete, tuple(conditional))


def length_of(expr: ir.Expr) -> int | None:
    """The length of a tuple or list literal, if it is the same on every path."""
    lengths = set()
    for option in ir.alternatives(expr):
        if type(option) is ir.Tuple or (
            type(option) is ir.List and option.complete and option.items
        ):
            if ir.Star in map(type, option.items):
                return None
            lengths.add(len(option.items))
        else:
            return None
    return lengths.pop() if len(lengths) == 1 else None


def _keys(expr: ir.Expr, cache: dict[int, _Keys]) -> _Keys:
    if id(expr) not in cache:
        options = [_keys_of_literal(option, cache) for option in ir.alternatives(expr)]
        ever = list(dict.fromkeys(key for option in options for key in option.ever))
        always = [key for key in ever if all(key in option.always for option in options)]
        cache[id(expr)] = _Keys(always, ever, all(option.complete for option in options))
    return cache[id(expr)]


def _keys_of_literal(expr: ir.Expr, cache: dict[int, _Keys]) -> _Keys:
    if type(expr) is not ir.Dict:
        return _Keys([], [], False)
    always, ever, complete = [], [], expr.complete
    for key, value in zip(expr.keys, expr.values, strict=True):
        if key is None:
            unpacked = _keys(value, cache)
            always += unpacked.always
            ever += unpacked.ever
            complete &= unpacked.complete
        elif type(key) is ir.Const and isinstance(key.value, str):
            always.append(key.value)
            ever.append(key.value)
        else:
            complete = False
    return _Keys(always, ever, complete)
