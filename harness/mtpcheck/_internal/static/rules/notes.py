"""Builds the notes and phrases that the findings of all source checks share."""

from collections.abc import Iterable
from typing import Final

from mtpcheck._internal.results.model import Note
from mtpcheck._internal.static.index.entities import Module
from mtpcheck._internal.static.index.index import Index
from mtpcheck._internal.static.parse import ir

_MAX_CODE_LENGTH: Final = 160
_MAX_TESTS_SHOWN: Final = 4
_OPPOSITES: Final = ((" is not ", " is "), (" is ", " is not "), (" == ", " != "), (" != ", " == "))


def code(module: Module, span: ir.Span) -> str:
    return shorten(module.text(span))


def code_line(module: Module, line: int) -> str:
    return code(module, ir.Span(line, 0, line, 10_000))


def shorten(text: str) -> str:
    return text if len(text) <= _MAX_CODE_LENGTH else text[: _MAX_CODE_LENGTH - 3] + "..."


def line_note(index: Index, label: str, module: Module, line: int) -> Note:
    """A note that points at a line and quotes it."""
    return Note(label, code_line(module, line), index.relative(module.path), line)


def reached_if(module: Module, guard: ir.Guard) -> list[Note]:
    """A note with the tests on the path to a statement, outermost first, if there are any."""
    tests = [(module.text(test.span), test.holds) for test in ir.conditions(guard) if test.span]
    shown = [_phrase_test(text, holds, len(tests) > 1) for text, holds in tests[:_MAX_TESTS_SHOWN]]
    if len(tests) > _MAX_TESTS_SHOWN:
        shown.append("...")
    return [Note("reached if", " and ".join(reversed(shown)))] if shown else []


def _phrase_test(text: str, holds: bool, joined: bool) -> str:
    """A test as it has to read to be true: negated unless it `holds`.

    `joined` says that it will be joined to others with "and".
    """
    if holds:
        return f"({text})" if joined and " or " in text else text
    is_simple = not any(
        word in f" {text}".replace(" is not ", "") for word in (" and ", " or ", " not ")
    )
    for operator, opposite in _OPPOSITES if is_simple else ():
        if text.count(operator) == 1 and "(" not in text.partition(operator)[0].rpartition(")")[2]:
            return text.replace(operator, opposite)
    if text.startswith("not ") and " " not in text[4:]:
        return text[4:]
    return f"not ({text})" if " " in text else f"not {text}"


def qualified_name(module: Module, function: int) -> str:
    """A function's name such as `Runner.step`, which identifies it without a line number."""
    parts = []
    while function >= 0:
        current = module.function(function)
        parts.append(current.title)
        function = current.record.outer
    return ".".join(reversed(parts)) or "<module>"


def quoted(names: Iterable[str]) -> str:
    return listed([f"'{name}'" for name in names])


def listed(names: list[str], limit: int = 6) -> str:
    """Join names as in "a, b and c"."""
    if len(names) > limit:
        return f"{', '.join(names[:limit])} and {len(names) - limit} more"
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
