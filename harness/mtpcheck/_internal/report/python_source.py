"""Writes scenarios and other plain values as Python source that a person would have typed."""

import math
import textwrap
from dataclasses import MISSING, dataclass, fields, is_dataclass
from typing import Any

#: The usual line length of formatters.
WIDTH = 88
INDENT = "    "


@dataclass(frozen=True)
class Code:
    """Source that stands in place of a value. It must never hold text from a file or an engine."""

    text: str


class SourceWriter:
    """Collects the names of the classes that the written source needs."""

    def __init__(self) -> None:
        self.classes: set[str] = set()

    def lines(self, value: Any, before: str = "", after: str = "", depth: int = 0) -> list[str]:
        """Write a value on one line if it fits there, and otherwise with a line for each item."""
        opening, items, closing = self._parts(value)
        return self._wrapped(
            before + opening, items, closing + after, depth, self._flat(value, before, after)
        )

    def call(self, function: str, *args: Any, depth: int, **kwargs: Any) -> list[str]:
        """Write a call. `function` is all that stands before its parenthesis."""
        items = [("", arg) for arg in args] + [(f"{name}=", arg) for name, arg in kwargs.items()]
        flat = ", ".join(self._flat(value, label) for label, value in items)
        return self._wrapped(f"{function}(", items, ")", depth, f"{function}({flat})")

    def _wrapped(
        self, opening: str, items: list[tuple[str, Any]], closing: str, depth: int, flat: str
    ) -> list[str]:
        margin = INDENT * depth
        if len(margin + flat) <= WIDTH or not items:
            return [margin + flat]
        if all(not label and type(item) is int for label, item in items):
            numbers = " ".join(f"{item}," for _, item in items)
            inner = margin + INDENT
            body = textwrap.wrap(numbers, WIDTH, initial_indent=inner, subsequent_indent=inner)
        else:
            body = [
                line for label, item in items for line in self.lines(item, label, ",", depth + 1)
            ]
        return [margin + opening, *body, margin + closing]

    def _flat(self, value: Any, before: str = "", after: str = "") -> str:
        opening, items, closing = self._parts(value)
        comma = "," if isinstance(value, tuple) and len(value) == 1 else ""
        inner = ", ".join(self._flat(item, label) for label, item in items)
        return f"{before}{opening}{inner}{comma}{closing}{after}"

    def _parts(self, value: Any) -> tuple[str, list[tuple[str, Any]], str]:
        """Split a value into its opening, its labelled items and its closing."""
        if isinstance(value, Code):
            return value.text, [], ""
        if is_dataclass(value):
            self.classes.add(name := type(value).__name__)
            given = [
                (f"{field.name}=", getattr(value, field.name))
                for field in fields(value)
                if field.default is MISSING or getattr(value, field.name) != field.default
            ]
            return f"{name}(", given, ")"
        if isinstance(value, dict):
            return "{", [(f"{literal(key)}: ", item) for key, item in value.items()], "}"
        if isinstance(value, tuple | list):
            opening, closing = ("(", ")") if isinstance(value, tuple) else ("[", "]")
            return opening, [("", item) for item in value], closing
        return literal(value), [], ""


def literal(value: str | float | None) -> str:
    """Write a string or a number. Whatever a string holds, it stays one string on one line."""
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    text = ascii(value)
    return f'"{text[1:-1]}"' if isinstance(value, str) and '"' not in value else text


def comment(text: str, depth: int = 0) -> list[str]:
    """Write any text as comment lines. It keeps its own lines and their indentation."""
    margin, lines = f"{INDENT * depth}# ", []
    for line in text.split("\n"):
        safe = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
        own = margin + " " * (len(safe) - len(safe.lstrip()))
        wrapped = textwrap.wrap(
            safe,
            WIDTH,
            initial_indent=margin,
            subsequent_indent=own,
            break_long_words=False,
            break_on_hyphens=False,
        )
        lines += wrapped or [margin.rstrip()]
    return lines
