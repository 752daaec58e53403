"""Renders a run as text for a terminal or a CI log."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from mtpcheck._internal.report.text import count, finding_text, note_lines, printable
from mtpcheck._internal.results.baseline import STALE_LABEL
from mtpcheck._internal.results.confirmed import merge_confirmed
from mtpcheck._internal.results.model import (
    CheckResult,
    EngineInfo,
    FaultResult,
    Finding,
    Note,
    Run,
)


def replay_command(finding: Finding, folder: Path) -> str | None:
    if finding.replay is None:
        return None
    return shlex.join(["mtpcheck", "replay", str(folder / finding.replay)])


def check_line(result: CheckResult) -> str:
    """Format a check's verdict, number of cases, time and reason as one line."""
    line = f"{result.check:<9} {result.verdict:<12}"
    if result.cases:
        line += f" {count(result.cases, 'case')} in {result.seconds:.1f} s"
    return f"{line} {result.reason or ''}".rstrip()


def headline(run: Run) -> str:
    """Summarize a run in one sentence, such as `Failed: 2 errors, 0 warnings.`"""
    return verdict_line(run.exit_status(), [run])


def verdict_line(status: int, runs: Sequence[Run]) -> str:
    """Summarize several runs in one sentence, given their overall exit status."""
    errors = sum(len(run.errors) for run in runs)
    warnings = sum(len(run.findings) for run in runs) - errors
    parts = [count(errors, "error"), count(warnings, "warning")]
    if undecided := sum(len(run.undecided) for run in runs):
        parts.append(f"{count(undecided, 'check')} without a verdict")
    word = {0: "Passed", 1: "Failed", 3: "Incomplete", 130: "Stopped"}[status]
    return f"{word}: {', '.join(parts)}."


def engine_lines(engine: EngineInfo) -> list[str]:
    """Describe the engine that was checked, and the parts of it that were replaced."""
    name = " ".join(filter(None, (engine.name, engine.version)))
    facts = [Note("engine", f"{name} at {engine.imported or engine.root}")]
    if engine.runner:
        facts.append(Note("runner", f"{engine.runner} on {engine.device}"))
    return note_lines(facts + [Note("stand-in", text) for text in engine.stand_ins])


def render_terminal(run: Run, folder: Path) -> str:
    """Render a run whose result and replay files are in `folder`."""
    run = merge_confirmed(run)
    # Errors come last, so that they are what stays on the screen.
    findings = sorted(run.findings, key=lambda finding: finding.severity == "error")
    blocks = [finding_text(finding, replay_command(finding, folder)) for finding in findings]
    lines = engine_lines(run.engine) if run.engine else []
    if total := sum(file.total for file in run.unreached):
        missed = sum(len(file.lines) for file in run.unreached)
        calls = count(sum(len(file.calls) for file in run.unreached), "call site")
        coverage = f"{missed} of {total} speculative lines, {calls}"
        lines += note_lines([Note("not reached", coverage)])
    for result in run.checks:
        if result.check == "compare":  # its notes hold the figures that the user asked for
            shown = [note for note in result.notes if note.label != "stand-in"]
        else:
            shown = [note for note in result.notes if note.label == STALE_LABEL]
        lines += [check_line(result), *(f"  {line}" for line in note_lines(shown))]
    if run.faults:
        blocks.append(_fault_table(run.faults))
    return "\n\n".join([*blocks, printable("\n".join(lines)), headline(run)])


def _fault_table(faults: list[FaultResult]) -> str:
    lines = [f"{'fault':<34} {'usual test':<11} caught by"]
    for fault in faults:
        checks = ", ".join(f"{name} ({fault.seconds[name]:.1f} s)" for name in fault.caught_by)
        usual = "caught" if fault.caught_by_usual_test else "missed"
        lines.append(f"{fault.name:<34} {usual:<11} {checks or 'NOTHING'}")
    caught = sum(bool(fault.caught_by) for fault in faults)
    usual_total = sum(fault.caught_by_usual_test for fault in faults)
    lines.append(f"Caught {caught} of {len(faults)}. The usual test caught {usual_total}.")
    return printable("\n".join(lines))


def render_replay(stored: Finding, run: Run, others: list[Finding]) -> str:
    """Say whether a replay reproduced the `stored` finding, and list the `others` that it hit."""
    name = f"{stored.check}/{stored.rule} {stored.subject}"
    result = run.checks[0]
    outcomes = {"fail": f"Reproduced: {name}", "pass": f"Gone: {name}"}
    lines = [outcomes.get(result.verdict, f"{result.verdict}: {result.reason}")]
    if others:
        lines.append(f"The scenario also shows {count(len(others), 'other finding')}:")
        lines += [f"  {f.severity}[{f.check}/{f.rule}] {f.subject}" for f in others]
    return "\n\n".join([*map(finding_text, run.findings), printable("\n".join(lines))])
