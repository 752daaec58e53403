"""Decides whether a part of a file is the same in two versions, even if it has moved."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Final, NamedTuple

from mtpcheck._internal.static.index.entities import Module, Part
from mtpcheck._internal.static.parse import ir


class _Piece(NamedTuple):
    """Some IR to compare. Its line numbers count from `start`, the first line of its function."""

    start: int
    content: object


def is_same(part: Part, old: Module, new: Module) -> bool:
    kind, *address = part
    try:
        before, after = (_PIECES[kind](module, *address) for module in (old, new))
    except LookupError:
        return False
    return _flatten(before) == _flatten(after)


def _start(module: Module, function: int) -> int:
    return module.function(function).record.line if function >= 0 else 0


def _relative(span: ir.Span, start: int) -> ir.Span:
    return span._replace(line=span.line - start, end_line=span.end_line - start)


def _class(module: Module, number: int) -> list[_Piece]:
    record = module.classes[number].record
    return [_Piece(record.line, replace(record, line=0))]


def _function(module: Module, number: int) -> list[_Piece]:
    record = module.function(number).record
    reads = {
        name: read._replace(line=read.line - record.line) for name, read in record.reads.items()
    }
    return [_Piece(record.line, replace(record, line=0, reads=reads))]


def _body(module: Module, number: int) -> list[_Piece]:
    function = module.function(number)
    start = function.record.line
    sites = [
        replace(
            site,
            raw_span=_relative(site.span, start),
            loops=tuple(ir.Loop(first - start, last - start) for first, last in site.loops),
        )
        for site in function.sites
    ]
    writes = [replace(write, raw_span=_relative(write.span, start)) for write in function.writes]
    return [_Piece(start, (sites, writes))]


def _stores(module: Module, number: int, name: str) -> list[_Piece]:
    pieces = []
    for store in module.classes[number].stores(name):
        start = _start(module, store.function)
        pieces.append(_Piece(start, replace(store, line=store.line - start)))
    return pieces


def _calls(module: Module, name: str) -> list[_Piece]:
    starts = [
        _start(module, module.sites[position].function) if position >= 0 else 0
        for position in module.flow.by_name.get(name, [])
    ]
    return list(map(_Piece, starts, module.calls_named(name)))


def _writes(module: Module, name: str) -> list[_Piece]:
    return [
        _Piece(_start(module, write.function), (write.target, write.value))
        for write in module.flow.writes
        if write.field == name
    ]


def _indirect_writes(module: Module) -> list[_Piece]:
    return [_Piece(_start(module, write.function), write) for write in module.indirect_writes()]


# For each kind of `Part`, the function that extracts it from a module.
_PIECES: Final[dict[str, Callable[..., list[_Piece]]]] = {
    "name": lambda module, name: [_Piece(0, module.global_named(name))],
    "stars": lambda module: [_Piece(0, module.star_imports())],
    "called": lambda module, name: [_Piece(0, module.has_call_named(name))],
    "assigned": lambda module, name: [_Piece(0, module.assigns(name))],
    "key": lambda module, key: [_Piece(0, module.stores_key(key))],
    "indirect": _indirect_writes,
    "class": _class,
    "function": _function,
    "body": _body,
    "stores": _stores,
    "calls": _calls,
    "writes": _writes,
}


def _flatten(pieces: list[_Piece]) -> list[object]:
    """Turn pieces into a flat list of tokens.

    An object that occurs twice becomes a back reference. Comparing with `==` would miss that
    difference, and it matters: one expression that is used twice is an alias.
    """
    tokens: list[object] = []
    seen: dict[int, int] = {}
    for start, content in pieces:
        pending: list[Any] = [content]
        while pending:
            item = pending.pop()
            if not isinstance(item, (ir.Node, tuple, list, dict)):
                tokens.append((type(item), item))
            elif id(item) in seen:
                tokens.append(seen[id(item)])
            else:
                seen[id(item)] = len(seen)
                children = _children(item, start)
                tokens.append([type(item), len(children)])
                pending += children
    return tokens


def _children(item: Any, start: int) -> list[Any]:
    if isinstance(item, ir.Condition) and item.span:
        return [*replace(item, raw_span=None).field_values(), *_relative(item.span, start)]
    if isinstance(item, ir.Node):
        return item.field_values()
    return [*item, *item.values()] if isinstance(item, dict) else list(item)
