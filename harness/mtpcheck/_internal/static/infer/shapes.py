"""The shape of a call's arguments, with `*` and `**` spread out where their content is known."""

from mtpcheck._internal.static.index.signature import Shape
from mtpcheck._internal.static.parse import ir

# The keys that a dictionary always has, those that it has on some path, and whether that is all.
_Keys = tuple[list[str], list[str], bool]


def shape_of(call: ir.Expr) -> Shape:
    positional, names = call[2], call[3]
    count, more_positional = len(positional), False
    for argument in positional:
        if argument[0] == ir.STAR:
            length = length_of(argument[1])
            count += (length or 0) - 1
            more_positional |= length is None
    if None not in names:
        return tuple.__new__(Shape, (count, names, more_positional, False, ()))  # the quick way
    keywords = [name for name in names if name]
    sometimes: list[str] = []
    complete = True
    for name, value in zip(names, call[4], strict=True):
        if name is None:
            always, ever, known = _keys(value, {})
            extra = [key for key in ever if key not in always and key not in keywords]
            keywords += always + extra
            sometimes += extra
            complete &= known
    return Shape(count, tuple(keywords), more_positional, not complete, tuple(sometimes))


def length_of(expr: ir.Expr) -> int | None:
    """The length of a tuple or list that is written out, if it is the same on every path."""
    lengths = set()
    for part in ir.alternatives(expr):
        whole = part[0] == ir.TUPLE or (part[0] == ir.LIST and part[2:] == (True,) and part[1])
        if not whole or any(item[0] == ir.STAR for item in part[1]):
            return None
        lengths.add(len(part[1]))
    return lengths.pop() if len(lengths) == 1 else None


def _keys(expr: ir.Expr, known: dict[int, _Keys]) -> _Keys:
    if id(expr) not in known:
        options = [_keys_of_one(part, known) for part in ir.alternatives(expr)]
        ever = list(dict.fromkeys(key for option in options for key in option[1]))
        always = [key for key in ever if all(key in option[0] for option in options)]
        known[id(expr)] = (always, ever, all(option[2] for option in options))
    return known[id(expr)]


def _keys_of_one(expr: ir.Expr, known: dict[int, _Keys]) -> _Keys:
    if expr[0] != ir.DICT:
        return [], [], False
    always, ever, complete = [], [], True
    for key, value in zip(expr[1], expr[2], strict=True):
        if key is None:
            inner = _keys(value, known)
        elif key[0] == ir.CONST and isinstance(key[1], str):
            inner = ([key[1]], [key[1]], True)
        else:
            inner = ([], [], False)
        always += inner[0]
        ever += inner[1]
        complete &= inner[2]
    return always, ever, complete
