"""Merges the findings of different checks that are the same bug, for display.

The `calls` check predicts that a call will raise. If a law then crashes on that line with the
predicted exception, the two findings are shown as one: the call, marked "confirmed".
"""

from dataclasses import replace
from typing import NamedTuple

from mtpcheck._internal.results.baseline import is_known
from mtpcheck._internal.results.kernel_faults import is_kernel_fault
from mtpcheck._internal.results.model import SOURCE_CHECKS, Finding, Note, Run

#: The exceptions that a rule of `calls` predicts.
_EXCEPTIONS_BY_RULE = {
    "frozen-field": ("AttributeError", "FrozenInstanceError"),
    "missing-attribute": ("AttributeError", "ImportError", "ValueError"),
    "unpack-count": ("ValueError", "TypeError"),
}
_DEFAULT_EXCEPTIONS = ("TypeError", "OperatorError")


class _CrashKey(NamedTuple):
    """Identifies a crash, whether a law observed it or the `calls` check predicted it."""

    path: str | None
    line: int | None
    is_known: bool
    exception: str


def merge_confirmed(run: Run) -> Run:
    """Return the run with one finding for each bug. The stored result keeps every check's own.

    A crash or a kernel's fault that several checks hit is kept once, and not at all if it confirms
    a failing call. A finding that the baseline excuses is never merged with one that it does not.
    """
    first_crashes: dict[_CrashKey, Finding] = {}
    for finding in filter(_is_located_crash, run.findings):
        first_crashes.setdefault(_observed_crash(finding), finding)
    predicted = {key for finding in run.findings for key in _predicted_crashes(finding)}
    bugs = []
    for finding in run.findings:
        if _is_located_crash(finding):
            key = _observed_crash(finding)
            if first_crashes[key] is finding and key not in predicted:
                bugs.append(finding)
        else:
            keys = _predicted_crashes(finding)
            crash = next((first_crashes[key] for key in keys if key in first_crashes), None)
            bugs.append(_confirm(finding, crash) if crash else finding)
    return replace(run, findings=bugs)


def _is_located_crash(finding: Finding) -> bool:
    has_line = finding.line is not None
    is_crash = finding.rule == "crash" or is_kernel_fault(finding)
    return is_crash and finding.check not in SOURCE_CHECKS and has_line


def _observed_crash(crash: Finding) -> _CrashKey:
    exception = crash.subject.partition(" ")[0]  # the subject is like "TypeError in propose"
    if is_kernel_fault(crash):
        exception = f"{exception} {crash.rule}"
    return _CrashKey(crash.path, crash.line, is_known(crash), exception)


def _predicted_crashes(finding: Finding) -> list[_CrashKey]:
    if finding.check != "calls":
        return []
    exceptions = _EXCEPTIONS_BY_RULE.get(finding.rule, _DEFAULT_EXCEPTIONS)
    return [_CrashKey(finding.path, finding.line, is_known(finding), name) for name in exceptions]


def _confirm(call: Finding, crash: Finding) -> Finding:
    """Add a crash's evidence to a failing call. It removes any doubt, so a warning is promoted."""
    first_line = crash.message.partition("\n")[0]
    notes = (note for note in call.notes if note.label != "unsure")
    return replace(
        call,
        severity="error" if crash.severity == "error" else call.severity,
        own_severity="error" if crash.own_severity == "error" else call.own_severity,
        notes=(*notes, Note("confirmed", f"by {crash.check}: {first_line}")),
        steps=crash.steps,
        replay=crash.replay,
        traceback=crash.traceback,
        trace=crash.trace,
    )
