"""Formats the result of a scan for the terminal."""

from collections.abc import Sequence

from mtpcheck._internal.report.text import count, finding_text, location_of, printable
from mtpcheck._internal.results.baseline import is_known
from mtpcheck._internal.results.model import Gate, Run
from mtpcheck._internal.results.source_pairing import HIDDEN
from mtpcheck._internal.static.rules.outcome import CallRecord


def scan_text(run: Run) -> str:
    blocks = [finding_text(finding) for finding in run.findings if not is_known(finding)]
    return "\n\n".join([*blocks, printable("\n".join(_summary(run)))]) + "\n"


def _summary(run: Run) -> list[str]:
    stats = run.stats
    known = [finding for finding in run.findings if is_known(finding)]
    lines = [
        f"known: {location_of(finding)}  {finding.message} ({finding.notes[-1].text})"
        for finding in known
    ]
    notes = dict.fromkeys(note for check in run.checks for note in check.notes)
    lines += [
        f"{note.label}: {location_of(note)}  {note.text}"
        for note in notes
        if note.label not in ("unresolved", HIDDEN)
    ]
    undecided: dict[str, list[str]] = {}
    for check in run.undecided:
        outcome = f"{check.verdict.replace('-', ' ')}: {check.reason}"
        undecided.setdefault(outcome, []).append(check.check)
    lines += [f"{', '.join(checks)}: {outcome}" for outcome, checks in undecided.items()]
    if stats["call_sites"]:
        lines.append(
            f"{count(stats['call_sites'], 'call site')}: {stats['bound']:,} bound, "
            f"{stats['failed']:,} failed, {stats['outside']:,} outside the tree, "
            f"{stats['unresolved']:,} unresolved"
        )
    warnings = len(run.findings) - len(run.errors) - len(known)
    totals = f"{count(len(run.errors), 'error')} and {count(warnings, 'warning')}"
    gate = run.gate or Gate()
    others = {
        "known": len(known),
        f"already at {gate.since}": stats.get("already_at_revision", 0),
        "fixed": len(gate.fixed),
        "not rechecked": len(gate.not_rechecked),
        "hidden (see --all-warnings)": stats.get("hidden_warnings", 0),
        "suppressed": stats["suppressed"],
        "excluded": stats.get("files_excluded", 0),
        "not read": stats.get("files_not_read", 0),
    }
    extras = "".join(f"; {number:,} {name}" for name, number in others.items() if number)
    return [*lines, f"{totals} in {count(stats['files'], 'file')}{extras}"]


def raised(record: CallRecord) -> str:
    """The exception that a failing call raises, with its message."""
    kind = "ValueError" if " are unpacked into " in record.detail else "TypeError"
    return f"{kind}: {record.detail}"


def callee_text(name: str, records: Sequence[CallRecord]) -> str:
    """The output of `--callee`: the callee's signatures, and what happens at each call."""
    definitions = sorted({definition for record in records for definition in record.definitions})
    lines = [f"{signature}\n  defined at {path}:{line}" for path, line, signature in definitions]
    lines += [""] if lines else []
    for record in records:
        outcome = {
            "bound": "OK",
            "failed": raised(record),
            "outside": "outside the tree",
            "unresolved": f"unresolved: {record.detail}",
        }[record.status]
        lines.append(f"{record.path}:{record.line}  {outcome}")
    failed = sum(record.status == "failed" for record in records)
    lines.append(f"{count(len(records), 'call')} of {name}, {failed:,} failing")
    return printable("\n".join(lines)) + "\n"
