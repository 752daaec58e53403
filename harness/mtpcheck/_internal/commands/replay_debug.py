"""Plays a replay's scenario under `--trace` and `--pdb`."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.console import CONSOLE
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.report.steps import render_journal, render_trace
from mtpcheck._internal.report.text import first_line, location_of, printable, story_lines
from mtpcheck._internal.results.debugging import Flag, Recording, Stops
from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.results.kernel_faults import is_fatal, is_kernel_fault
from mtpcheck._internal.results.model import Finding, Suspect
from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.search.judge import Judge
from mtpcheck._internal.search.locate.locator import locate_on
from mtpcheck._internal.search.locate.source import EngineSource
from mtpcheck._internal.search.witnesses import LOSSES


@dataclass(frozen=True)
class Debugging:
    """What the user wants to see of a replay."""

    trace: bool
    pdb: bool
    #: With `pdb`, the step to stop at, in place of the one that fails.
    step: int | None
    #: Prints a block of text at once.
    show: Callable[[str], None]


@dataclass(frozen=True)
class _Play:
    """What one play of the scenario showed."""

    judgement: Judgement
    recording: Recording

    @property
    def step_numbers(self) -> list[int]:
        return [step.number for step in (self.judgement.trace or self.recording).steps]

    def step_of(self, finding: Finding) -> int | None:
        """Return the step in which one of this play's findings first shows, if that is known."""
        if finding.trace and finding.trace.wrong_step is not None:
            return finding.trace.wrong_step
        key = (finding.rule, finding.subject)
        showing = (step.number for step in self.recording.steps if key in step.findings)
        return next(showing, self.recording.faults.get(location_of(finding)))


class DebuggedReplay:
    """Plays one scenario on a pool that was started within `CONSOLE.replaying`.

    A crash, a hang or a kernel's fault stops the debugger as it happens. Any other failure is known
    only once the scenario has been judged, so the scenario is then played a second time.
    """

    def __init__(
        self,
        pool: WorkerPool,
        stored: Finding,
        scenario: Any,
        is_stored: Callable[[Finding], bool],
        wanted: Debugging,
    ) -> None:
        self._pool, self._law, self._scenario, self._wanted = pool, stored.check, scenario, wanted
        self._stored, self._is_stored = stored, is_stored

    def judge(self) -> Judgement:
        wanted, at_once = self._wanted, _stops_as_it_happens(self._stored)
        if not wanted.pdb:
            play = self._play(Stops())
        elif at_once and wanted.step is None:
            play = self._play(at_once)
        else:
            with CONSOLE.muted():
                play = self._play(Stops())
        findings = play.judgement.findings
        if (failure := self._failure(play)) and self._is_stored(failure):
            findings[findings.index(failure)] = self._with_suspects(failure)
        if wanted.trace:
            wanted.show(self._render(play))
        if wanted.pdb and not CONSOLE.has(Flag.STOPPED):
            self._play(self._stops_for(play))
        if wanted.pdb and not CONSOLE.has(Flag.STOPPED):
            wanted.show(self._why_no_stop(play))
        return play.judgement

    def _play(self, stops: Stops) -> _Play:
        judge = Judge(self._pool, self._law, trace=True, stops=asdict(stops))
        judgement = judge.judge(self._scenario)
        if any(finding.rule in LOSSES for finding in judgement.findings):
            return _Play(judgement, Recording())
        recording = self._pool.ask(self._law, "recording", {}).value
        return _Play(judgement, from_json(Recording, recording))

    def _with_suspects(self, finding: Finding) -> Finding:
        """Keep the stored suspects while they fit, as the run knew more, such as what had changed.

        Looking for new ones costs several plays, so a replay that only wants a verdict does not.
        """
        stored, source = self._stored, EngineSource(self._pool.engine.root)
        if stored.suspects and all(_is_in_place(suspect, source) for suspect in stored.suspects):
            return replace(finding, suspects=stored.suspects, story=stored.story)
        if not (self._wanted.trace or self._wanted.pdb):
            return finding
        with CONSOLE.muted():
            return locate_on(self._pool, finding, self._scenario)

    def _failure(self, play: _Play) -> Finding | None:
        """Return the stored finding if the play shows it, or else its first other one."""
        findings = play.judgement.findings
        return next(filter(self._is_stored, findings), next(iter(findings), None))

    def _render(self, play: _Play) -> str:
        marks, trace = {}, play.judgement.trace
        earlier = self._stored.trace
        if trace and earlier and (number := earlier.first_difference(trace)) is not None:
            marks[number] = "This is the first step that differs from the run that found the bug."
        if (failure := self._failure(play)) and (number := play.step_of(failure)) is not None:
            marks[number] = f"The failure first shows here. {first_line(failure)}"
        if trace:
            return render_trace(trace, marks)
        if play.recording.steps:
            return render_journal(play.recording.steps, marks)
        return "There are no steps to print, as the engine failed before it could report any."

    def _stops_for(self, play: _Play) -> Stops:
        if (chosen := self._wanted.step) is not None:
            if (numbers := play.step_numbers) and chosen not in numbers:
                raise UsageError(
                    f"the scenario has no step {chosen}; it has steps {numbers[0]} to {numbers[-1]}"
                )
            return Stops(at_crash=True, step=chosen)
        if (failure := self._failure(play)) is None:
            return Stops()
        if at_once := _stops_as_it_happens(failure):
            return at_once
        if failure.rule == "worker-died":
            remark = "The process dies on this line. `c` runs on to the next time it is reached."
            return Stops(path=failure.path, line=failure.line, explanation=remark)
        step, remarks = play.step_of(failure), [first_line(failure)]
        if step is None:  # As with a leak or a stall, no one step is at fault.
            step = next(iter(play.step_numbers), 0)
            remarks.append("No single step shows that, so this is the first. --step names another.")
        elif step and self._law == "decoding" and self._scenario.settings.async_scheduling:
            remarks.append(f"Step {step} reports that, but under async scheduling it runs here.")
            step -= 1
        else:
            remarks.insert(0, "The failure first shows in this step.")
        # Only `metadata` knows the very line. Another law's place is a guess, and may never run.
        stops = Stops(at_crash=True, step=step)
        if self._law == "metadata" and failure.line:
            stops = replace(stops, path=failure.path, line=failure.line)
        else:
            remarks += _hints(failure)
        return replace(stops, explanation=printable("\n".join(remarks)))

    def _why_no_stop(self, play: _Play) -> str:
        if self._wanted.step is None and self._failure(play) is None:
            return "The debugger did not stop, as nothing fails. Add --step N to stop in a step."
        return (
            "The debugger did not stop, as no Python code of the engine was running at the failure "
            "in a process that it can stop. Add --step N, or put breakpoint() into the engine."
        )


def _is_in_place(suspect: Suspect, source: EngineSource) -> bool:
    return suspect.excerpt is not None and suspect.excerpt == source.excerpt(
        suspect.path, suspect.line
    )


def _hints(finding: Finding) -> list[str]:
    """The cause may lie in an earlier step, which the story then names."""
    hints = story_lines(finding)
    if suspect := next((s for s in finding.suspects if s.path.endswith(".py")), None):
        hints.append(
            f"To run on to the likeliest suspect in Python: `b {location_of(suspect)}`, then `c`."
        )
    return hints


def _stops_as_it_happens(finding: Finding) -> Stops | None:
    """Return the stops that catch this failure in the act, if there are any."""
    if finding.rule == "hang":
        return Stops(at_crash=True, at_hang=True)
    if is_fatal(finding):
        return None if finding.rule in LOSSES else Stops(at_crash=True)
    if is_kernel_fault(finding) and finding.path:
        return Stops(at_crash=True, at_kernel_fault=(finding.rule, finding.path))
    return None
