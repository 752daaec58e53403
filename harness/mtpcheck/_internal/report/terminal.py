"""Renders a run as text for a terminal or a CI log."""

import shlex
from pathlib import Path

from mtpcheck._internal.report.basis import basis_of, blocked_of
from mtpcheck._internal.report.patch import (
    gap_location,
    gap_text,
    gaps_of,
    patch_tally,
    unmeasured_of,
)
from mtpcheck._internal.report.text import (
    count,
    finding_line,
    finding_text,
    note_lines,
    printable,
    severity_label,
)
from mtpcheck._internal.report.verdict import headline_of
from mtpcheck._internal.results.baseline import STALE_LABEL, is_known
from mtpcheck._internal.results.changes import changes_since, finding_key
from mtpcheck._internal.results.confirmed import merge_confirmed
from mtpcheck._internal.results.model import (
    BLOCKED,
    SCENARIO_FILE,
    CheckResult,
    EngineInfo,
    FaultResult,
    Finding,
    Note,
    Run,
)
from mtpcheck._internal.results.replay import Origin
from mtpcheck._internal.results.source_pairing import HIDDEN

_MAX_PATCH_LINES = 8
_MAX_KNOWN_LINES = 8
_SHOWN_ELSEWHERE = ("stand-in", BLOCKED, STALE_LABEL, HIDDEN)


def replay_command(finding: Finding, folder: Path) -> str | None:
    if finding.replay is None:
        return None
    return shlex.join(["mtpcheck", "replay", str(folder / finding.replay)])


def check_line(result: CheckResult, name_width: int = 9) -> str:
    """Format a check's verdict, number of cases, time and reason as one line."""
    line = f"{result.check:<{name_width}} {result.verdict:<12}"
    if result.cases:
        line += f" {count(result.cases, 'case')} in {result.seconds:.1f} s"
    return f"{line} {result.reason or ''}".rstrip()


def headline(run: Run, has_history: bool = False) -> str:
    """Summarize a run in one sentence, such as `Failed: 2 errors, 0 warnings.`"""
    return str(headline_of(run.exit_status(), [run], has_history))


def engine_lines(engine: EngineInfo, verbose: bool = True) -> list[str]:
    """Name the engine that was checked. `verbose` adds its weights and its stand-ins."""
    name = " ".join(filter(None, (engine.name, engine.version)))
    facts = [Note("engine", f"{name} at {engine.imported or engine.root}")]
    if engine.runner:
        facts.append(Note("runner", f"{engine.runner} on {engine.device}"))
    if verbose:
        if engine.weights:
            facts.append(Note("weights", engine.weights))
        facts += [Note("stand-in", text) for text in engine.stand_ins]
    return note_lines(facts)


def basis_lines(run: Run, verbose: bool = False) -> list[str]:
    """Say what a run's verdict rests on, what known bugs blocked, and which changed lines ran."""
    notes = [Note(fact.label, fact.text()) for fact in basis_of(run)]
    notes += [Note("blocked", f"{check}: {text}") for check, text in blocked_of(run)]
    if tally := patch_tally(run):
        notes.append(Note("patch", tally))
    missed = [
        *(Note("  not run", gap_location(path, gap) + gap_text(gap)) for path, gap in gaps_of(run)),
        *(Note("  unmeasured", f"{file.path}: {file.unmeasured}") for file in unmeasured_of(run)),
    ]
    shown = missed if verbose else missed[:_MAX_PATCH_LINES]
    notes += shown
    if more := len(missed) - len(shown):
        notes.append(Note("", f"and {more:,} more, in the report"))
    return [line.replace("\n", " ") for line in note_lines(notes)]


def render_terminal(run: Run, folder: Path, with_basis: bool = True, verbose: bool = False) -> str:
    """Render a run whose result and replay files are in `folder`.

    What is new comes first, and the verdict last. Details are left to `verbose` and to the page.
    """
    run = merge_confirmed(run)
    new = [finding for finding in run.findings if not is_known(finding)]
    new.sort(key=lambda finding: finding.severity != "error")
    blocks = [finding_text(finding, replay_command(finding, folder)) for finding in new]
    # A long list of known findings must not push the new ones off the screen.
    blocks += _known_blocks(run, is_brief=bool(new) and not verbose)
    if run.faults:
        blocks.append(_fault_table(run.faults))
    about = engine_lines(run.engine, verbose) if run.engine else []
    if verbose:
        about += _coverage_lines(run)
    if with_basis:
        about += basis_lines(run, verbose)
    # The notes of `mtpcheck compare` hold the figures that the user asked for.
    with_notes = verbose or [result.check for result in run.checks] == ["compare"]
    checks = [line for result in run.checks for line in _check_lines(result, with_notes)]
    blocks += [printable("\n".join(lines)) for lines in (about, checks) if lines]
    return "\n\n".join([*blocks, headline(run)])


def _coverage_lines(run: Run) -> list[str]:
    total = sum(file.total for file in run.unreached)
    if not total:
        return []
    missed = sum(len(file.lines) for file in run.unreached)
    calls = count(sum(len(file.calls) for file in run.unreached), "call")
    text = f"{missed:,} of {total:,} lines of speculative code, with {calls} on them"
    return note_lines([Note("not reached", text)])


def _check_lines(result: CheckResult, with_notes: bool) -> list[str]:
    notes = [note for note in result.notes if note.label not in _SHOWN_ELSEWHERE]
    if not with_notes:
        notes = [note for note in notes if _is_always_shown(result.check, note)]
    return [check_line(result), *(f"  {line}" for line in note_lines(notes))]


def _is_always_shown(check: str, note: Note) -> bool:
    if note.label == SCENARIO_FILE:  # Its text is the file's outcome.
        return note.text != "passed"
    return (check, note.label) == ("compare", "acceptance")


def _known_blocks(run: Run, is_brief: bool) -> list[str]:
    """One line for each known finding: those that remain, are fixed and were not rechecked.

    If `is_brief`, a long group is only counted.
    """
    changes = changes_since(run, [])
    known = sorted(changes.known, key=severity_label)
    groups = {
        "are still there": [finding_line(f, remark=_note_text(f, "known")) for f in known],
        "are fixed": [finding_line(f, "fixed", _note_text(f, "baseline")) for f in changes.fixed],
        "were not rechecked": [
            finding_line(f, "not rechecked", changes.doubts[finding_key(f)])
            for f in changes.unchecked
        ],
    }
    blocks = []
    for state, lines in groups.items():
        if is_brief and len(lines) > _MAX_KNOWN_LINES:
            blocks.append(f"{len(lines):,} known findings {state}. The report lists them.")
        elif lines:
            blocks.append("\n".join(lines))
    return blocks


def _note_text(finding: Finding, label: str) -> str:
    return next((note.text for note in finding.notes if note.label == label), "")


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


def render_replay(stored: Finding, run: Run, others: list[Finding], origin: Origin | None) -> str:
    """Say whether a replay reproduced the `stored` finding, and list the `others` that it hit."""
    name = f"{stored.check}/{stored.rule} {stored.subject}"
    result = run.checks[0]
    outcomes = {"fail": f"Reproduced: {name}", "pass": f"Gone: {name}"}
    lines = [outcomes.get(result.verdict, f"{result.verdict}: {result.reason}")]
    now = Origin.of(run.engine)
    # Otherwise the user may take a replay on the wrong commit for a fix.
    if result.verdict == "pass" and origin and now and _origin_text(origin) != _origin_text(now):
        lines.append(f"It was found on {_origin_text(origin)}; this is {_origin_text(now)}.")
    if others:
        lines.append(f"The scenario also shows {count(len(others), 'other finding')}:")
        lines += [f"  {f.severity}[{f.check}/{f.rule}] {f.subject}" for f in others]
    return "\n\n".join([*map(finding_text, run.findings), printable("\n".join(lines))])


def _origin_text(origin: Origin) -> str:
    text = " ".join(filter(None, (origin.name, origin.version)))
    if origin.commit:
        text += f" at commit {origin.commit[:9]}"
    return f"{text} with injected faults" if origin.faults else text
