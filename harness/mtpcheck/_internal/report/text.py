"""The words that every report shares."""

import re
from collections.abc import Iterable

from mtpcheck._internal.results.model import Finding, Note

# Control characters but tab and newline, marks that reorder text, and what XML cannot hold.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Spell out the characters with which an engine's text could steer a terminal or parser."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def place(located: Finding | Note) -> str:
    if located.path is None:
        return ""
    return located.path if located.line is None else f"{located.path}:{located.line}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def note_lines(notes: Iterable[Note]) -> list[str]:
    return [f"{n.label:<12} {'  '.join(filter(None, (place(n), n.text)))}" for n in notes]


def finding_text(finding: Finding, replay_command: str | None = None) -> str:
    """A finding in full: where, what happened, when it is reached and what to do next."""
    body = [finding.message]
    if finding.steps:
        body.append("   ".join(f"{n}. {step}" for n, step in enumerate(finding.steps, 1)))
    body += note_lines(finding.notes)
    if replay_command:
        body += note_lines([Note("replay", replay_command)])
    head = f"{finding.severity}[{finding.check}/{finding.rule}] {place(finding) or finding.subject}"
    return printable("\n".join([head.rstrip(), *body]).replace("\n", "\n  "))
