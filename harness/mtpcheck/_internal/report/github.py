"""Formats findings as GitHub workflow commands, which annotate a pull request."""

import posixpath

from mtpcheck._internal.report.basis import unread_files
from mtpcheck._internal.report.text import explanation, place_of, printable
from mtpcheck._internal.results.baseline import is_known
from mtpcheck._internal.results.model import Finding, Run


def annotations_text(run: Run, prefix: str = "") -> str:
    """Format a run. `prefix` is the path from the top of the checkout to the engine's root."""
    lines = [_annotation(finding, prefix) for finding in run.findings if not is_known(finding)]
    for note in unread_files(run):
        lines.append(f"::warning title=not read::{_escape_data(f'{note.path} {note.text}')}")
    return "".join(f"{line}\n" for line in lines)


def _annotation(finding: Finding, prefix: str) -> str:
    properties = {"title": f"{finding.check}/{finding.rule}"}
    if (place := place_of(finding)).path:
        path = posixpath.normpath(posixpath.join(prefix, place.path))
        properties = {"file": path, "line": str(place.line or 1), **properties}
        if place is not finding:
            properties["title"] += " (likeliest suspect)"
    head = ",".join(f"{name}={_escape_property(value)}" for name, value in properties.items())
    return f"::{finding.severity} {head}::{_escape_data(explanation(finding))}"


def _escape_data(text: str) -> str:
    return printable(text).replace("%", "%25").replace("\n", "%0A")


def _escape_property(text: str) -> str:
    return _escape_data(text).replace(":", "%3A").replace(",", "%2C")
