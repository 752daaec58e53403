"""A call that the source checks say cannot bind, and a crash on its line, are one bug."""

from dataclasses import replace

from mtpcheck._internal.results.baseline import is_known
from mtpcheck._internal.results.model import SOURCE_CHECKS, Finding, Note, Run

#: What a rule of `calls` says will be raised, where that is not a TypeError.
_RAISES = {
    "frozen-field": ("AttributeError", "FrozenInstanceError"),
    "unpack-count": ("ValueError",),
}


def as_bugs(run: Run) -> Run:
    """The run as it is shown. The stored result keeps what each check found.

    A crash that several checks met is shown once. A known failure is not merged with a new one.
    """
    crashes: dict[tuple[object, ...], Finding] = {}
    for finding in filter(_is_crash, run.findings):
        crashes.setdefault(_key(finding, _raised(finding)), finding)
    calls = [finding for finding in run.findings if finding.check == "calls"]
    explained = {key for finding in calls for key in _predicted(finding)}
    shown = []
    for finding in run.findings:
        if _is_crash(finding):
            key = _key(finding, _raised(finding))
            shown += [finding] * (crashes[key] is finding and key not in explained)
        else:
            keys = _predicted(finding) if finding.check == "calls" else []
            crash = next((crashes[key] for key in keys if key in crashes), None)
            shown.append(_confirmed(finding, crash) if crash else finding)
    return replace(run, findings=shown)


def _is_crash(finding: Finding) -> bool:
    placed = finding.line is not None
    return finding.rule == "crash" and finding.check not in SOURCE_CHECKS and placed


def _raised(crash: Finding) -> str:
    return crash.subject.partition(" ")[0]


def _key(finding: Finding, raised: str) -> tuple[object, ...]:
    return finding.path, finding.line, is_known(finding), raised


def _predicted(finding: Finding) -> list[tuple[object, ...]]:
    kinds = _RAISES.get(finding.rule, ("TypeError", "OperatorError"))
    return [_key(finding, kind) for kind in kinds]


def _confirmed(finding: Finding, crash: Finding) -> Finding:
    """The crash ends any doubt, so a warning becomes an error."""
    said = crash.message.partition("\n")[0]
    notes = (note for note in finding.notes if note.label != "unsure")
    return replace(
        finding,
        severity="error" if crash.severity == "error" else finding.severity,
        notes=(*notes, Note("confirmed", f"by {crash.check}: {said}")),
        steps=crash.steps,
        replay=crash.replay,
        traceback=crash.traceback,
    )
