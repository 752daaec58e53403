"""Formats a result as SARIF 2.1.0, for code scanning services."""

import hashlib
import json
import posixpath
from typing import Any
from urllib.parse import quote

from mtpcheck import __version__
from mtpcheck._internal.report.basis import unread_files
from mtpcheck._internal.report.matrix import PURPOSES
from mtpcheck._internal.report.text import (
    SUSPECTS_SHOWN,
    explanation,
    place_of,
    printable,
    severity_label,
)
from mtpcheck._internal.results.baseline import is_known
from mtpcheck._internal.results.model import Finding, Note, Run, Suspect
from mtpcheck._internal.static.rules.catalogue import RULES


def sarif_text(run: Run, prefix: str = "") -> str:
    """Format a run. `prefix` is the path from the top of the checkout to the engine's root."""
    described = dict(RULES)
    for finding in run.findings:  # The rules of the laws are listed only if they are broken.
        described.setdefault(_rule_of(finding), f"{PURPOSES.get(finding.check, finding.check)}.")
    rules = [
        {"id": name, "shortDescription": {"text": text}, "help": {"text": text}}
        for name, text in described.items()
    ]
    notifications = [
        {"level": "warning", "message": _message(note.text), "locations": [_location(note, prefix)]}
        for note in unread_files(run)
    ]
    log = {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [
            {
                "tool": {"driver": {"name": "mtpcheck", "version": __version__, "rules": rules}},
                "invocations": [
                    {
                        "executionSuccessful": not run.undecided,
                        "toolExecutionNotifications": notifications,
                    }
                ],
                "results": [
                    _result(finding, list(described), prefix, run.gate is not None)
                    for finding in run.findings
                ],
            }
        ],
    }
    return json.dumps(log, indent=2) + "\n"


def _rule_of(finding: Finding) -> str:
    return f"{finding.check}/{finding.rule}"


def _result(finding: Finding, rules: list[str], prefix: str, is_gated: bool) -> dict[str, Any]:
    rule = _rule_of(finding)
    identity = f"{rule} {finding.path} {finding.subject}".encode(errors="backslashreplace")
    related = [note for note in finding.notes if note.path]
    related += [
        Note(f"suspect {number}: {suspect.why}", path=suspect.path, line=suspect.line)
        for number, suspect in enumerate(finding.suspects[:SUSPECTS_SHOWN], 1)
    ]
    # A known error keeps the level "warning", so that it fails no check of a code host.
    known = f"{severity_label(finding).capitalize()}: " if is_known(finding) else ""
    result = {
        "ruleId": rule,
        "ruleIndex": rules.index(rule),
        "level": finding.severity,
        "message": _message(known + explanation(finding)),
        "locations": [_location(place_of(finding), prefix)],
        "relatedLocations": [
            {"id": number, "message": _message(note.label), **_location(note, prefix)}
            for number, note in enumerate(related)
        ],
        "partialFingerprints": {"mtpcheck/v1": hashlib.sha256(identity).hexdigest()},
    }
    if known or is_gated:
        result["baselineState"] = "unchanged" if known else "new"
    return result


def _message(text: str) -> dict[str, str]:
    """A SARIF message. `[text](target)` would become a link, so it is broken up."""
    return {"text": printable(text).replace("](", "] (")}


def _location(located: Finding | Note | Suspect, prefix: str) -> dict[str, Any]:
    path = posixpath.normpath(posixpath.join(prefix, located.path or ""))
    physical: dict[str, Any] = {"artifactLocation": {"uri": quote(path, errors="surrogateescape")}}
    if located.line:
        physical["region"] = {"startLine": located.line}
    return {"physicalLocation": physical}
