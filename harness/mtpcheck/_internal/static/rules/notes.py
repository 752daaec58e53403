"""The words that the source checks' findings share."""

from collections.abc import Iterable
from typing import Final

from mtpcheck._internal.results.model import Note
from mtpcheck._internal.static.index.entities import Module
from mtpcheck._internal.static.index.index import Index
from mtpcheck._internal.static.parse import ir

_LONGEST_CODE: Final = 160
_MOST_TESTS: Final = 4
_OPPOSITES: Final = ((" is not ", " is "), (" is ", " is not "), (" == ", " != "), (" != ", " == "))


def code(module: Module, span: ir.Span) -> str:
    return shorten(module.text(span))


def code_line(module: Module, line: int) -> str:
    return code(module, (line, 0, line, 10_000))


def shorten(text: str) -> str:
    return text if len(text) <= _LONGEST_CODE else text[: _LONGEST_CODE - 3] + "..."


def line_note(index: Index, label: str, module: Module, line: int) -> Note:
    """A note that points at a line, and quotes it."""
    return Note(label, code_line(module, line), index.relative(module.path), line)


def reached_if(module: Module, guard: ir.Guard) -> list[Note]:
    """The tests on the way to a statement, outermost first; no note if there are none."""
    tests = [(module.text(c.span), c.holds) for c in ir.conditions(guard) if c.span]
    shown = [_test(text, holds, len(tests) > 1) for text, holds in tests[:_MOST_TESTS]]
    if len(tests) > _MOST_TESTS:
        shown.append("...")
    return [Note("reached if", " and ".join(reversed(shown)))] if shown else []


def _test(text: str, holds: bool, joined: bool) -> str:
    if holds:
        return f"({text})" if joined and " or " in text else text
    is_simple = not any(
        word in f" {text}".replace(" is not ", "") for word in (" and ", " or ", " not ")
    )
    for said, opposite in _OPPOSITES if is_simple else ():
        if text.count(said) == 1 and "(" not in text.partition(said)[0].rpartition(")")[2]:
            return text.replace(said, opposite)
    if text.startswith("not ") and " " not in text[4:]:
        return text[4:]
    return f"not ({text})" if " " in text else f"not {text}"


def scope_name(module: Module, function: int) -> str:
    """Such as `Runner.step`. It names a place without a line number."""
    parts = []
    while function >= 0:
        current = module.function(function)
        parts.append(current.title)
        function = current.record.outer
    return ".".join(reversed(parts)) or "<module>"


def quoted(names: Iterable[str]) -> str:
    return listed([f"'{name}'" for name in names])


def listed(names: list[str], most: int = 6) -> str:
    if len(names) > most:
        return f"{', '.join(names[:most])} and {len(names) - most} more"
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
