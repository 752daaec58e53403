"""A scan, for the terminal."""

from collections.abc import Sequence

from mtpcheck.checks._outcome import CallRecord
from mtpcheck.report._text import count, finding_text, place, printable
from mtpcheck.results._model import Run


def scan_text(run: Run) -> str:
    blocks = [finding_text(finding) for finding in run.findings]
    return "\n\n".join([*blocks, summary_text(run)]) + "\n"


def summary_text(run: Run) -> str:
    stats = run.stats
    notes = dict.fromkeys(note for check in run.checks for note in check.notes)
    lines = [f"not read: {place(note)} {note.text}" for note in notes if note.label == "not read"]
    lines += [f"{check.check}: not run: {check.reason}" for check in run.undecided]
    if stats["call_sites"]:
        lines.append(
            f"{count(stats['call_sites'], 'call site')}: {stats['bound']:,} bound, "
            f"{stats['failed']:,} failed, {stats['outside']:,} outside the tree, "
            f"{stats['unresolved']:,} unresolved"
        )
    errors, warnings = len(run.errors), sum(f.severity == "warning" for f in run.findings)
    lines.append(
        f"{count(errors, 'error')} and {count(warnings, 'warning')} "
        f"in {count(stats['files'], 'file')}"
    )
    return printable("\n".join(lines))


def callee_text(name: str, records: Sequence[CallRecord]) -> str:
    """The signatures of a callee, and what happens at each call of it."""
    definitions = sorted({each for record in records for each in record.definitions})
    lines = [f"{signature}\n  defined at {path}:{line}" for path, line, signature in definitions]
    lines += [""] if lines else []
    for record in records:
        error = "ValueError" if " are unpacked into " in record.detail else "TypeError"
        outcome = {
            "bound": "OK",
            "failed": f"{error}: {record.detail}",
            "outside": "outside the tree",
            "unresolved": f"unresolved: {record.detail}",
        }[record.status]
        lines.append(f"{record.path}:{record.line}  {outcome}")
    failed = sum(record.status == "failed" for record in records)
    lines.append(f"{count(len(records), 'call')} of {name}, {failed:,} failing")
    return printable("\n".join(lines)) + "\n"
