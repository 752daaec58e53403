"""Joins the searches that a night makes for one check into that check's result.

A check is searched once for each profile, and again whenever its search was cut short and time is
left. A search that is cut short never takes a verdict away. It only adds the findings that it made.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from mtpcheck._internal.commands.budget import NOT_SHRUNK, OUT_OF_TIME
from mtpcheck._internal.report.text import count
from mtpcheck._internal.results.changes import finding_key
from mtpcheck._internal.results.model import (
    LAWS,
    TIME_BUDGET,
    CheckResult,
    Finding,
    Gate,
    ModelResult,
    Note,
    Run,
)
from mtpcheck._internal.scenarios.extra_models import DEFAULT_MODEL


@dataclass(frozen=True)
class Attempt:
    """One search for one check."""

    profile: str
    check: CheckResult
    #: Each finding, with the content of its replay file if it has one.
    findings: tuple[tuple[Finding, str | None], ...] = ()
    gate: Gate | None = None
    is_running: bool = False

    @classmethod
    def of(cls, check: CheckResult, run: Run, files: Mapping[str, str]) -> "Attempt":
        """Take one check's part of a run. `files` has the run's replay files by name."""

        def own(findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
            return tuple(finding for finding in findings if finding.check == check.check)

        gate = run.gate and replace(
            run.gate, fixed=own(run.gate.fixed), not_rechecked=own(run.gate.not_rechecked)
        )
        findings = tuple((f, files.get(f.replay or "")) for f in own(tuple(run.findings)))
        return cls(run.profile or "", check, findings, gate, run.interrupted)

    @property
    def is_stopped(self) -> bool:
        """Whether it has not reached its own end, so that its verdict says little."""
        return self.is_running or OUT_OF_TIME in (self.check.reason or "")

    @property
    def is_cut(self) -> bool:
        """Whether more time would have let it do more, such as draw further scenarios."""
        notes = self.check.notes
        return (
            self.is_stopped
            or any(note.label == TIME_BUDGET or OUT_OF_TIME in note.text for note in notes)
            or any(map(_is_cut, self.check.models))
        )


class Attempts:
    """What the searches for one check have given so far."""

    def __init__(self) -> None:
        #: The deepest search that ended, and the furthest of those after it that did not.
        self._ended: Attempt | None = None
        self._cut: Attempt | None = None
        self._running: Attempt | None = None
        self._seconds = 0.0

    def add(self, attempt: Attempt) -> None:
        self._running = attempt if attempt.is_running else None
        if attempt.is_running:
            return
        self._seconds += attempt.check.seconds
        if attempt.is_cut:
            self._cut = _furthest(self._cut, attempt)
        elif attempt.check.reason:  # What it did not cover may hold an earlier finding.
            self._ended, self._cut = _with_findings_of(self._ended, attempt), None
        else:
            self._ended, self._cut = attempt, None

    def has_ended(self, profile: str) -> bool:
        """A check that could not run for another reason than time is not tried again."""
        if self._ended is None or self._cut:
            return False
        return self._ended.profile == profile or self._ended.check.verdict == "not-run"

    def result(self, deepest: str) -> Attempt | None:
        """Join the searches. `deepest` is the profile that the night was asked for."""
        ended, cut = self._ended, _furthest(self._cut, self._running)
        if cut is None:
            if ended is None or self.has_ended(deepest):
                return ended and self._timed(ended)
            text = f"the profile {ended.profile} ended, and no deeper search began"
            return self._timed(_with_cut_note(ended, text))
        cases = count(cut.check.cases, "case")
        has_verdict = not cut.is_stopped and cut.check.verdict in ("pass", "fail")
        if ended and (not has_verdict or cut.check.cases < ended.check.cases):
            joined = _with_more_findings(ended, cut)
            text = (
                f"the profile {ended.profile} ended, and {cut.profile} was cut short after {cases}"
            )
        elif cut.is_stopped:  # There is no earlier verdict, and its reason says why it has none.
            return self._timed(_with_unshrunk_notes(cut))
        else:
            joined = _with_findings_of(ended, _with_models_of(ended, cut))
            text = f"the profile {cut.profile} was cut short after {cases}"
            if cut.check.check in LAWS:
                on_model = " on the default model" if cut.check.models else ""
                text = (
                    f"the profile {cut.profile} played its plan{on_model}, and was then cut short"
                )
        return self._timed(_with_cut_note(joined, text))

    def _timed(self, attempt: Attempt) -> Attempt:
        """A search that finds its answers ready takes no time, so the times are added up."""
        return replace(attempt, check=replace(attempt.check, seconds=round(self._seconds, 2)))


def _is_cut(model: ModelResult) -> bool:
    return OUT_OF_TIME in (model.reason or "")


def _furthest(earlier: Attempt | None, later: Attempt | None) -> Attempt | None:
    """Choose between two searches of one profile that were both cut short."""
    if earlier is None or later is None:
        return earlier or later
    if (not later.is_stopped, later.check.cases) >= (not earlier.is_stopped, earlier.check.cases):
        return later  # It has played the earlier one's failing scenarios again.
    return _with_more_findings(earlier, later)


def _with_findings_of(earlier: Attempt | None, later: Attempt) -> Attempt:
    """Add an earlier search's findings. Where both have one, the earlier has been shrunk."""
    if earlier is None:
        return later
    again = {finding_key(finding): finding for finding, _ in later.findings}
    old = [
        (finding.on_models(again.get(finding_key(finding), finding).models), replay)
        for finding, replay in earlier.findings
    ]
    keys = {finding_key(finding) for finding, _ in old}
    new = [pair for pair in later.findings if finding_key(pair[0]) not in keys]
    return _with_verdict_of_findings(replace(later, findings=(*old, *new)))


def _with_more_findings(earlier: Attempt, later: Attempt) -> Attempt:
    """Keep the earlier search's result, and add the later one's findings and models."""
    findings = _with_findings_of(earlier, _with_unshrunk_notes(later)).findings
    check = replace(earlier.check, models=_with_models_of(earlier, later).check.models)
    return _with_verdict_of_findings(replace(earlier, check=check, findings=findings))


def _with_models_of(earlier: Attempt | None, later: Attempt) -> Attempt:
    """A model that the later search had no time for keeps its verdict, unless it now failed."""
    if earlier is None:
        return later
    before = earlier.check
    alone = ModelResult(DEFAULT_MODEL, before.verdict, before.reason, before.cases, before.seconds)
    verdicts = {model.name: model for model in before.models or [alone]}
    models = tuple(
        verdicts.get(model.name, model) if _is_cut(model) and model.verdict != "fail" else model
        for model in later.check.models
    )
    return replace(later, check=replace(later.check, models=models or before.models))


def _with_unshrunk_notes(attempt: Attempt) -> Attempt:
    """Note on each finding of a stopped search that it may not have been shrunk."""
    if not attempt.is_stopped:
        return attempt
    marked = (
        (replace(finding, notes=tuple(dict.fromkeys((*finding.notes, NOT_SHRUNK)))), file)
        for finding, file in attempt.findings
    )
    return replace(attempt, findings=tuple(marked))


def _with_verdict_of_findings(attempt: Attempt) -> Attempt:
    if any(finding.severity == "error" for finding, _ in attempt.findings):
        return replace(attempt, check=replace(attempt.check, verdict="fail"))
    return attempt


def _with_cut_note(attempt: Attempt, text: str) -> Attempt:
    notes = (
        *(note for note in attempt.check.notes if note.label != TIME_BUDGET),
        Note(TIME_BUDGET, text),
    )
    return replace(attempt, check=replace(attempt.check, notes=notes))
