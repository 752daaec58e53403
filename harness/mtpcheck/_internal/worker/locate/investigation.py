"""Plays a failing scenario beside its twins, and reports what only the failing run does."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from mtpcheck._internal.results.evidence import Evidence, Line, StateDifference, Target, TwinOutcome
from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.scenarios.decoding import DecodingScenario
from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.inspection import INSPECTION, untraced
from mtpcheck._internal.worker.laws.decoding.serve import RunWatcher, ServeResult, watching
from mtpcheck._internal.worker.locate.execution import Execution
from mtpcheck._internal.worker.locate.request_state import (
    Difference,
    History,
    StateReader,
    first_differences,
    shown,
)
from mtpcheck._internal.worker.locate.writes import WriteWatcher

#: Each piece that is watched is read again before every line.
_MOST_WATCHED = 4


class Twin(NamedTuple):
    scenario: Any
    #: It is entered while the twin plays, and may change the engine's code.
    context: Callable[[], AbstractContextManager[None]] = nullcontext


class _Recording(RunWatcher):
    """What one play of a scenario runs, and what becomes of one request's state in it."""

    def __init__(self, package: Path, scenario: Any, request: str | None) -> None:
        self.execution, self.history = Execution(package), History()
        self._scenario, self._request = scenario, request
        self._reader = StateReader(request or "")
        self._writes: WriteWatcher | None = None
        self._watched: Sequence[Difference] = ()

    def watch_writes(self, differences: Sequence[Difference]) -> None:
        self._watched, self._writes = differences, WriteWatcher(differences, self._reader)

    def written_differences(self) -> tuple[StateDifference, ...]:
        """Describe the watched pieces, in the order of their last writes."""
        described = []
        for one in self._watched:
            write = self._writes.last_write(one.name) if self._writes else None
            places = filter(None, (write.place, write.caller)) if write else ()
            lines = tuple(Line(self.execution.relative(file), line) for file, line in places)
            values = shown(one.expected), shown(one.got)
            order = write.order if write else math.inf
            described.append((order, StateDifference(one.name, one.moment.step, *values, lines)))
        return tuple(difference for _, difference in sorted(described, key=lambda pair: pair[0]))

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Of `decoding`, record only the scenario's own run. Of other laws, record everything."""
        if isinstance(self._scenario, DecodingScenario):
            with watching(self):
                yield
            return
        self.begin()
        try:
            yield
        finally:
            self.end()

    def begin(self) -> None:
        if self._request:
            self.execution.on_object = self._reader.add
        self._watch_from(0)
        self.execution.start()

    def after_step(self, number: int, served: ServeResult) -> None:
        self.execution.end_step()
        with untraced():
            self._watch_from(number + 1)
            if self._request and not self._watched:
                self._note_state(self._request, number, served)

    def end(self) -> None:
        self.execution.stop()
        INSPECTION.before_write = None

    def _watch_from(self, step: int) -> None:
        """Watching is slow, so it lasts only from the last agreement to the first difference."""
        if (writes := self._writes) is None:
            return
        difference, root = self._watched[0], self.execution.root
        if step == difference.first_step:
            self.execution.on_line = writes.before_line
            INSPECTION.before_write = lambda site: writes.before_kernel_write(
                (str(root / site.path), site.line)
            )
        elif step == difference.moment.step + 1:
            writes.look()
            self.execution.on_line = INSPECTION.before_write = None

    def _note_state(self, request: str, number: int, served: ServeResult) -> None:
        tokens = tuple(token for step in served.steps_of(request) for token in step.new_tokens)
        if tokens:
            self.history.moments[tokens] = self._reader.moment(number)
        block_size = self._scenario.settings.block_size
        for group in served.steps[-1].slots:
            slots = [*group.written.get(request, ()), *group.held.get(request, ())]
            self.history.incidentals.update(slots, (slot // block_size for slot in slots))
            self.history.incidentals.add(len(group.written.get(request, ())))


class Investigation:
    """One finding. `judge` plays a scenario of its law."""

    def __init__(
        self, package: Path, judge: Callable[[Any], Judgement], scenario: Any, target: Target
    ) -> None:
        self.package, self._judge = package, judge
        self.scenario, self._target = scenario, target
        self._request = target.request if isinstance(scenario, DecodingScenario) else None
        # This first play also fills the engine's caches, so that the lines of the last one do not
        # depend on what this worker has played before.
        self._first = _Recording(package, scenario, self._request)
        with self._first.recording() if self._request else nullcontext():
            findings = judge(scenario).findings
        if not any(map(self._is_target, findings)):
            raise UnsupportedError("the scenario did not fail again")
        self._known = {(finding.rule, finding.subject) for finding in findings}

    def outcome(self, twin: Twin) -> TwinOutcome:
        try:
            with twin.context():
                judgement = self._judge(twin.scenario)
        except Exception:  # The engine does not take this scenario, or this mixture of its code.
            return "unclear"
        findings = judgement.findings
        if any(map(self._is_target, findings)):
            return "fails"
        has_others = any((f.rule, f.subject) not in self._known for f in findings)
        return "unclear" if has_others or judgement.cut_short else "passes"

    def evidence(self, twins: Mapping[str, Twin]) -> Evidence:
        passing: dict[str, _Recording] = {}
        for label, twin in twins.items():
            recording = _Recording(self.package, twin.scenario, self._same_request_in(twin))
            with recording.recording():
                if self.outcome(twin) == "passes":
                    passing[label] = recording
        is_same_scenario = all(twin.scenario == self.scenario for twin in twins.values())
        histories = [recording.history for recording in passing.values()]
        differences = first_differences(self._before_the_failure(), histories, is_same_scenario)
        last = _Recording(self.package, self.scenario, self._request if differences else None)
        if differences:
            last.watch_writes(differences[:_MOST_WATCHED])
        with last.recording():
            self._judge(self.scenario)
        execution, wrong = last.execution, self._target.wrong_step
        arcs = [arc for arc, step in execution.arcs.items() if wrong is None or step <= wrong]
        recent = [arc for arc in arcs if wrong and execution.arcs[arc] >= max(wrong - 1, 2)]
        only_failing = {
            label: execution.lines_of([arc for arc in arcs if arc not in twin.execution.arcs])
            for label, twin in passing.items()
        }
        return Evidence(
            execution.lines_of(arcs),
            only_failing,
            {label: execution.called_more_than_in(t.execution) for label, t in passing.items()},
            execution.lines_of(recent),
            last.written_differences(),
        )

    def _is_target(self, finding: Finding) -> bool:
        subjects = (finding.subject, finding.subject.partition(" with ")[0])
        return finding.rule == self._target.rule and self._target.subject in subjects

    def _before_the_failure(self) -> History:
        history, wrong = self._first.history, self._target.wrong_step
        moments = {t: m for t, m in history.moments.items() if wrong is None or m.step <= wrong}
        return replace(history, moments=moments)

    def _same_request_in(self, twin: Twin) -> str | None:
        """Return the request's name in a twin, if it should pass through the same states there."""
        if self._request not in (requests := self.scenario.named() if self._request else {}):
            return None
        names = ("drafts", "mtp_layers", "async_scheduling", "max_len", "poison")
        own, other = self.scenario.settings, twin.scenario.settings
        if any(getattr(own, name) != getattr(other, name) for name in names):
            return None
        wanted = replace(requests[self._request], arrival=0)
        same = [n for n, r in twin.scenario.named().items() if replace(r, arrival=0) == wanted]
        return self._request if self._request in same else next(iter(same), None)
