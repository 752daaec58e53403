"""Whether a part of a file is the same in two of its versions, though it may have moved."""

from collections.abc import Callable
from typing import Any, Final

from mtpcheck._internal.static.index.entities import Module, Part
from mtpcheck._internal.static.parse import ir

_Placed = list[tuple[int, object]]  # pieces of a summary, each with the line that it counts from


def is_same(part: Part, old: Module, new: Module) -> bool:
    kind, *address = part
    try:
        before, after = (_PIECES[kind](module, *address) for module in (old, new))
    except LookupError:
        return False
    return _spelt_out(before) == _spelt_out(after)


def _start(module: Module, function: int) -> int:
    return module.function(function).record.line if function >= 0 else 0


def _moved(span: ir.Span, start: int) -> ir.Span:
    return (span[0] - start, span[1], span[2] - start, span[3])


def _function(module: Module, number: int) -> _Placed:
    record = module.function(number).record
    reads = {name: (line - record.line, guard) for name, (line, guard) in record.reads.items()}
    return [(record.line, record._replace(line=0, reads=reads))]


def _body(module: Module, number: int) -> _Placed:
    function = module.function(number)
    start = function.record.line
    sites = [
        (s.call, _moved(s.span, start), s.guard, [line - start for n in s.loops for line in n])
        for s in function.sites
    ]
    writes = [write._replace(span=_moved(write.span, start)) for write in function.writes]
    return [(start, (sites, [site.unpacked for site in function.sites], writes))]


def _stores(module: Module, number: int, name: str) -> _Placed:
    stores = module.classes[number].stores(name)
    starts = [_start(module, store.function) for store in stores]
    return [
        (n, store._replace(line=store.line - n)) for n, store in zip(starts, stores, strict=True)
    ]


def _calls(module: Module, name: str) -> _Placed:
    places = module.flow.by_name.get(name, [])
    starts = [_start(module, module.sites[n].function) if n >= 0 else 0 for n in places]
    return list(zip(starts, module.calls_named(name), strict=True))


def _writes(module: Module, name: str) -> _Placed:
    writes = map(ir.Write._make, module.flow.writes)
    return [(_start(module, w.function), (w.target, w.value)) for w in writes if w.field == name]


_PIECES: Final[dict[str, Callable[..., _Placed]]] = {
    "name": lambda module, name: [(0, module.global_named(name))],
    "stars": lambda module: [(0, module.star_imports())],
    "called": lambda module, name: [(0, module.calls_by_name(name))],
    "assigned": lambda module, name: [(0, module.assigns(name))],
    "class": lambda module, number: [
        (record.line, record._replace(line=0)) for record in [module.classes[number].record]
    ],
    "function": _function,
    "body": _body,
    "stores": _stores,
    "calls": _calls,
    "writes": _writes,
}


def _spelt_out(pieces: _Placed) -> list[object]:
    """A flat list, which also tells where one expression is used twice: that is an alias."""
    tokens: list[object] = []
    seen: dict[int, int] = {}
    for start, piece in pieces:
        pending: list[Any] = [piece]
        while pending:
            item = pending.pop()
            if not isinstance(item, tuple | list | dict):
                tokens.append((type(item), item))
            elif id(item) in seen:
                tokens.append(seen[id(item)])
            else:
                seen[id(item)] = len(seen)
                inner = [*item, *item.values()] if isinstance(item, dict) else list(item)
                if _is_shown_condition(item):
                    inner[2:3] = _moved(inner[2], start)
                tokens.append([len(inner)])
                pending += inner
    return tokens


def _is_shown_condition(item: Any) -> bool:
    """No other tuple of a summary has these types."""
    shape = (int, tuple, bool, tuple, tuple)
    return type(item) is tuple and tuple(map(type, item[1:7])) == shape
