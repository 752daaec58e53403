"""Formats findings, notes and counts as plain text, for all reports."""

import re
import textwrap
from collections.abc import Iterable

from mtpcheck._internal.results.baseline import is_known
from mtpcheck._internal.results.changes import own_severity
from mtpcheck._internal.results.model import Finding, Note, Suspect
from mtpcheck._internal.scenarios.extra_models import DEFAULT_MODEL

# Control characters other than tab and newline, bidirectional overrides, and what XML forbids.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
#: How many of a finding's suspects are shown everywhere. The page shows all.
SUSPECTS_SHOWN = 3
_PROSE_WIDTH = 98


def printable(text: str) -> str:
    """Escape the characters with which an engine's text could control a terminal or a parser."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def location_of(located: Finding | Note | Suspect) -> str:
    """Return "path:line", or as much of it as is known."""
    if located.path is None:
        return ""
    return located.path if located.line is None else f"{located.path}:{located.line}"


def place_of(finding: Finding) -> Finding | Suspect:
    """Return what has the finding's place: the finding itself, or else its likeliest suspect."""
    return finding if finding.path else next(iter(finding.suspects), finding)


def story_lines(finding: Finding) -> list[str]:
    return _wrapped(finding.story)


def suspect_lines(finding: Finding) -> list[str]:
    """Format the first suspects like notes, each with its line of source and its evidence."""
    lines = []
    for number, suspect in enumerate(finding.suspects[:SUSPECTS_SHOWN], 1):
        function = f"in {suspect.function}" if suspect.function else ""
        lines += note_lines([Note(f"suspect {number}", function, suspect.path, suspect.line)])
        if (excerpt := suspect.excerpt) and 0 <= suspect.line - excerpt.first < len(excerpt.lines):
            lines.append(f"{'':<17}{excerpt.lines[suspect.line - excerpt.first].strip()}")
        lines += _wrapped(suspect.why, indent=13)
    return lines


def explanation(finding: Finding) -> str:
    """Return the message with its story, its notes and its suspects, for an annotation."""
    lines = [finding.message, *story_lines(finding), *note_lines(finding.notes)]
    return "\n".join([*lines, *suspect_lines(finding)])


def _wrapped(prose: str, indent: int = 0) -> list[str]:
    """A path in the text must stay in one piece, so that it can be copied or clicked."""
    lines = textwrap.wrap(
        prose, _PROSE_WIDTH - indent, break_long_words=False, break_on_hyphens=False
    )
    return [" " * indent + line for line in lines]


def count(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 error" or "1,200 errors"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def note_lines(notes: Iterable[Note]) -> list[str]:
    """Format each note as one line, with the labels in a column."""
    return [
        f"{note.label:<12} {'  '.join(filter(None, (location_of(note), note.text)))}"
        for note in notes
    ]


def severity_label(finding: Finding) -> str:
    """Return "error" or "warning", and for an excused finding such as "known error"."""
    if not is_known(finding) or finding.severity == "error":
        return finding.severity
    return f"known {own_severity(finding) or 'finding'}"


def first_line(finding: Finding) -> str:
    return finding.message.partition("\n")[0]


def finding_line(finding: Finding, label: str | None = None, remark: str = "") -> str:
    """Format a finding on one line. It starts with `label`, or else with its severity."""
    if set(finding.models) - {DEFAULT_MODEL}:
        remark = "; ".join(filter(None, (f"on {', '.join(finding.models)}", remark)))
    line = f"{_head(finding, label)}  {first_line(finding)}{f' ({remark})' if remark else ''}"
    return printable(line.replace("\n", " "))


def finding_text(finding: Finding, replay_command: str | None = None) -> str:
    """Format a finding in full: its place, message, steps, notes, suspects and replay command."""
    body = [finding.message, *story_lines(finding)]
    if finding.steps:
        body.append("   ".join(f"{n}. {step}" for n, step in enumerate(finding.steps, 1)))
    body += [*note_lines(finding.notes), *suspect_lines(finding)]
    if replay_command:
        body += note_lines([Note("replay", replay_command)])
    return printable("\n".join([_head(finding), *body]).replace("\n", "\n  "))


def _head(finding: Finding, label: str | None = None) -> str:
    name = f"{label or severity_label(finding)}[{finding.check}/{finding.rule}]"
    return f"{name} {location_of(finding) or finding.subject}".rstrip()
