"""Findings as GitHub workflow commands, which show as annotations on a pull request."""

import posixpath

from mtpcheck._internal.report.text import note_lines, printable
from mtpcheck._internal.results.baseline import is_known
from mtpcheck._internal.results.model import Finding, Run


def annotations_text(run: Run, prefix: str = "") -> str:
    """`prefix` leads from the top of the checkout to the root of the findings' paths."""
    lines = [_annotation(finding, prefix) for finding in run.findings if not is_known(finding)]
    unread = dict.fromkeys(n for check in run.checks for n in check.notes if n.label == "not read")
    lines += [f"::warning title=not read::{_data(f'{note.path} {note.text}')}" for note in unread]
    return "".join(f"{line}\n" for line in lines)


def _annotation(finding: Finding, prefix: str) -> str:
    properties = {"title": f"{finding.check}/{finding.rule}"}
    if finding.path:
        path = posixpath.normpath(posixpath.join(prefix, finding.path))
        properties = {"file": path, "line": str(finding.line or 1), **properties}
    head = ",".join(f"{name}={_property(value)}" for name, value in properties.items())
    text = "\n".join([finding.message, *note_lines(finding.notes)])
    return f"::{finding.severity} {head}::{_data(text)}"


def _data(text: str) -> str:
    return printable(text).replace("%", "%25").replace("\n", "%0A")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
