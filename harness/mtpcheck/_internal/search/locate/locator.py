"""Gathers the clues to each finding of one law, within a fixed number of replays."""

import traceback
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from mtpcheck._internal.install.worker_pool import WorkerPool, can_fork
from mtpcheck._internal.install.worker_process import RefusedError, WorkerLostError
from mtpcheck._internal.results.evidence import (
    Definition,
    Evidence,
    LinesByFile,
    Reversion,
    Target,
    TwinOutcome,
)
from mtpcheck._internal.results.kernel_faults import names_its_cause
from mtpcheck._internal.results.model import UNLOADED_WEIGHT, Finding
from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.scenarios.decoding import DecodingScenario
from mtpcheck._internal.scenarios.protocols import FeatureScenario, Scenario
from mtpcheck._internal.search.judge import PRIORITIES
from mtpcheck._internal.search.law_run import LawRun
from mtpcheck._internal.search.locate.clues import Clues, stack_of
from mtpcheck._internal.search.locate.ranking import rank_functions, rank_suspects
from mtpcheck._internal.search.locate.reverting import RevertSearch, Unit
from mtpcheck._internal.search.locate.source import EngineSource
from mtpcheck._internal.search.locate.story import tell_story
from mtpcheck._internal.search.locate.twins import twins_of
from mtpcheck._internal.search.patch.changes import Patch
from mtpcheck._internal.search.witnesses import LOSSES, key_of

#: A law may replay this share of the scenarios that its search played. The limits count plays and
#: not seconds, so the result depends on the machine only if a replay runs out of time.
_SHARE_OF_THE_SEARCH = 0.06
#: It may always replay enough for one finding, and with `--since` enough to revert functions too.
_LEAST_PLAYS = 7
_LEAST_PLAYS_WITH_A_CHANGE = 28
_MOST_TWINS = 5
_MOST_REVERSIONS = 14
#: The failing scenario is played once before its twins, and once after them.
_OWN_PLAYS = 2


@dataclass(frozen=True)
class Change:
    """What `--since` compares the engine with."""

    revision: str
    root: Path  # of the engine at that revision
    patch: Patch


class Locator(ExitStack):
    """Locates one law's findings until its replays are used up. Closing it ends its workers."""

    def __init__(self, source: EngineSource, change: Change | None = None, cases: int = 0) -> None:
        """`cases` is the number of scenarios that the law has played."""
        super().__init__()
        self._source, self._change = source, change
        least = _LEAST_PLAYS_WITH_A_CHANGE if change else _LEAST_PLAYS
        self._plays_left = max(least, round(_SHARE_OF_THE_SEARCH * cases))
        self._reverting_pools: dict[WorkerPool, WorkerPool] = {}

    def locate(self, finding: Finding, scenario: Scenario | None, run: LawRun) -> Finding:
        """Return the finding with its suspects and its story. A failure here costs only those."""
        try:
            clues = self.clues(finding, scenario, run)
            suspects = rank_suspects(clues, self._source)
            return replace(finding, suspects=suspects, story=tell_story(clues, suspects))
        except CancelledError:
            raise
        except Exception:
            with run.pool.log.open("a") as log:
                print(f"A finding was not located:\n{traceback.format_exc()}", file=log)
            return finding

    def clues(self, finding: Finding, scenario: Scenario | None, run: LawRun) -> Clues:
        evidence = self._evidence_of_the_search(finding, scenario, run)
        clues = Clues(finding, evidence, stack_of(finding, run.pool.engine.package))
        if isinstance(scenario, FeatureScenario):
            clues.features = sorted(scenario.features() - {"drafts"})
        change = None if finding.known else self._change
        if change:
            clues.revision, clues.changed = change.revision, self._changes_that_ran(change, run)
        if scenario is None or finding.known or not _can_replay(finding, scenario, run):
            return clues
        with self._stopping_if_a_worker_fails():
            has_its_line = names_its_cause(finding) or finding.rule == UNLOADED_WEIGHT
            if not has_its_line:
                self._play_twins(clues, scenario, run)
            if change and can_fork(run.pool.engine):
                self._revert(clues, scenario, run, change)
        return clues

    @contextmanager
    def _stopping_if_a_worker_fails(self) -> Iterator[None]:
        try:
            yield
        except RefusedError:  # The scenario did not fail again, or the run is out of time.
            pass
        except WorkerLostError:  # Another try might cost another time-out.
            self._plays_left = 0

    def _evidence_of_the_search(
        self, finding: Finding, scenario: Scenario | None, run: LawRun
    ) -> Evidence:
        """The search's line coverage costs nothing, but has only speculative and changed code."""
        if scenario is None:
            return Evidence(self._relative(run.lines_reached()))
        own, only_failing = self._relative(run.judge.lines.get(scenario, {})), {}
        for label, twin, _ in twins_of(scenario, finding):
            if twin in run.judge.lines and not run.judgements[twin].findings:
                other = self._relative(run.judge.lines[twin])
                only_failing[label] = {p: sorted({*own[p]} - {*other.get(p, ())}) for p in own}
        return Evidence(own, dict(list(only_failing.items())[:_MOST_TWINS]))

    def _relative(self, lines: Mapping[str, Any]) -> LinesByFile:
        root = self._source.root
        paths = {Path(name): numbers for name, numbers in sorted(lines.items())}
        inside = (path for path in paths if path.is_relative_to(root))
        return {path.relative_to(root).as_posix(): sorted(paths[path]) for path in inside}

    def _changes_that_ran(self, change: Change, run: LawRun) -> dict[Definition, set[int]]:
        """Code that ran for any scenario counts, as the engine may have cached what it made."""
        changed = self._source.by_function({**change.patch.lines, **change.patch.kernel_lines})
        ran = self._source.by_function(self._relative(run.lines_reached()))
        paths = {function.path for function in ran}
        return {
            function: lines
            for function, lines in changed.items()
            if function in ran or (not function.name and function.path in paths)
        }

    def _play_twins(self, clues: Clues, scenario: Scenario, run: LawRun) -> None:
        def is_known_to_fail(twin: Scenario) -> bool:
            findings = run.judgements[twin].findings if twin in run.judgements else ()
            return key_of(clues.finding) in map(key_of, findings)

        twins = [t for t in twins_of(scenario, clues.finding) if not is_known_to_fail(t.scenario)]
        twins = twins[:_MOST_TWINS]
        if not self._may_play(_OWN_PLAYS + len(twins)):
            return
        arguments = _failure(run.law, clues.finding, scenario)
        arguments["twins"] = {twin.label: _as_json(twin.scenario) for twin in twins}
        clues.evidence = from_json(Evidence, _ask(run.pool, run.law, "investigate", arguments))
        passing = (twin for twin in twins if twin.label in clues.evidence.only_failing)
        clues.features += [twin.topic for twin in passing if twin.topic != "drafts"]

    def _revert(self, clues: Clues, scenario: Scenario, run: LawRun, change: Change) -> None:
        """Old and new code are mixed in a worker of their own, which judges nothing else."""
        units = self._units(clues)
        if not (units and self._may_play(1)):
            return
        if run.pool not in self._reverting_pools:
            own_pool = self.enter_context(run.pool.for_model(run.pool.engine))
            self._reverting_pools[run.pool] = own_pool
        pool = self._reverting_pools[run.pool]

        def ask(command: str, functions: Sequence[Definition]) -> Any:
            reversion = Reversion(str(change.root), tuple(functions))
            return _ask(pool, run.law, command, {"reversion": asdict(reversion)})

        def play(functions: Unit) -> TwinOutcome:
            self._plays_left -= 1
            outcome: TwinOutcome = ask("play_reverted", functions)
            return outcome

        _ask(pool, run.law, "begin_reverting", _failure(run.law, clues.finding, scenario))
        search = RevertSearch(play, min(self._plays_left, _MOST_REVERSIONS))
        search.run(units)
        clues.culprits, clues.cleared = search.culprits, self._surely_cleared(search, clues, change)
        if search.culprits and clues.finding.trace and clues.finding.request and self._may_play(2):
            compared = from_json(Evidence, ask("compare_with_reverted", search.culprits))
            clues.evidence = replace(clues.evidence, differences=compared.differences)
            clues.differs_from_revision = True

    def _units(self, clues: Clues) -> list[Unit]:
        """List what can be reverted, the likeliest first."""
        units: dict[object, list[Definition]] = {}
        for function in rank_functions(clues, self._source):
            is_python = function.path.endswith(".py")
            if function in clues.changed and (function.name or not is_python):
                units.setdefault(function if is_python else function.path, []).append(function)
        return [tuple(functions) for functions in units.values()]

    def _surely_cleared(
        self, search: RevertSearch, clues: Clues, change: Change
    ) -> set[Definition]:
        """Reverting does not undo a changed default, a changed header, or the engine's start."""
        earlier, ran = EngineSource(change.root), self._source.by_function(clues.evidence.lines)
        return {
            function
            for function in search.cleared & ran.keys()
            if Path(function.path).suffix not in (".h", ".cuh", ".hpp")
            if earlier.signature(function) == self._source.signature(function)
            or not function.path.endswith(".py")
        }

    def _may_play(self, plays: int) -> bool:
        if plays > self._plays_left:
            return False
        self._plays_left -= plays
        return True


def locate_on(pool: WorkerPool, finding: Finding, scenario: Scenario) -> Finding:
    """Locate one finding outside a run, as a replay does."""
    run = LawRun(pool, finding.check, "quick", 0, lambda search: None)
    return Locator(EngineSource(pool.engine.root)).locate(finding, scenario, run)


def _can_replay(finding: Finding, scenario: Scenario, run: LawRun) -> bool:
    if finding.rule in LOSSES or (isinstance(scenario, DecodingScenario) and scenario.is_long):
        return False  # Each replay might take a whole time-out.
    # A server shows no source, and an extra model that cannot be forked has been unloaded.
    engine = run.pool.engine
    return not engine.url and (run.extra is None or can_fork(engine))


def _as_json(scenario: Any) -> dict[str, Any]:
    return asdict(scenario)


def _failure(law: str, finding: Finding, scenario: Scenario) -> dict[str, Any]:
    wrong_step = finding.trace.wrong_step if finding.trace else None
    target = Target(*key_of(finding), finding.request, wrong_step)
    return {"law": law, "scenario": _as_json(scenario), "target": asdict(target)}


def _ask(pool: WorkerPool, law: str, command: str, arguments: dict[str, Any]) -> Any:
    reply = pool.scheduler.run(lambda: pool.ask(law, command, arguments), PRIORITIES[law].needed)
    return reply.value
