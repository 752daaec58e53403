"""Formats findings as GitHub workflow commands, which annotate a pull request."""

import posixpath

from mtpcheck._internal.report.text import note_lines, printable
from mtpcheck._internal.results.baseline import is_known
from mtpcheck._internal.results.model import Finding, Run


def annotations_text(run: Run, prefix: str = "") -> str:
    """Format a run. `prefix` is the path from the top of the checkout to the scan's root."""
    lines = [_annotation(finding, prefix) for finding in run.findings if not is_known(finding)]
    unread = dict.fromkeys(
        note for check in run.checks for note in check.notes if note.label == "not read"
    )
    for note in unread:
        lines.append(f"::warning title=not read::{_escape_data(f'{note.path} {note.text}')}")
    return "".join(f"{line}\n" for line in lines)


def _annotation(finding: Finding, prefix: str) -> str:
    properties = {"title": f"{finding.check}/{finding.rule}"}
    if finding.path:
        path = posixpath.normpath(posixpath.join(prefix, finding.path))
        properties = {"file": path, "line": str(finding.line or 1), **properties}
    head = ",".join(f"{name}={_escape_property(value)}" for name, value in properties.items())
    text = "\n".join([finding.message, *note_lines(finding.notes)])
    return f"::{finding.severity} {head}::{_escape_data(text)}"


def _escape_data(text: str) -> str:
    return printable(text).replace("%", "%25").replace("\n", "%0A")


def _escape_property(text: str) -> str:
    return _escape_data(text).replace(":", "%3A").replace(",", "%2C")
