"""A call that the source checks say cannot bind, and a crash on its line, are one bug."""

from collections.abc import Sequence
from dataclasses import replace

from mtpcheck.results._model import SOURCE_CHECKS, Finding, Note, Run


def as_bugs(run: Run) -> Run:
    """The run as it is shown. The stored result keeps what each check found."""
    shown: list[Finding] = []
    crashes: dict[tuple[str | None, int | None, str], list[Finding]] = {}
    for finding in run.findings:
        if _is_crash(finding):
            crashes.setdefault(_place(finding), []).append(finding)
    explained = {_place(f) for f in run.findings if f.check == "calls"}
    for finding in run.findings:
        same = crashes.get(_place(finding), [])
        if finding.check == "calls" and same:
            shown.append(_confirmed(finding, same))
        elif not _is_crash(finding) or (finding is same[0] and _place(finding) not in explained):
            shown.append(finding)
    return replace(run, findings=shown)


def _is_crash(finding: Finding) -> bool:
    placed = finding.line is not None
    return finding.rule == "crash" and finding.check not in SOURCE_CHECKS and placed


def _place(finding: Finding) -> tuple[str | None, int | None, str]:
    """A known failure is not merged with one that is new."""
    return finding.path, finding.line, finding.severity


def _confirmed(finding: Finding, crashes: Sequence[Finding]) -> Finding:
    crash = crashes[0]
    note = Note("confirmed", f"by {crash.check}: {crash.message.splitlines()[0]}")
    return replace(
        finding,
        notes=(*finding.notes, note),
        steps=crash.steps,
        replay=crash.replay,
        traceback=crash.traceback,
    )
