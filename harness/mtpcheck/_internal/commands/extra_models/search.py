"""Searches each extra model for failures, and adds what it finds to the default model's result.

Models play their plans side by side, each on one worker. Their failures are then grouped and shrunk
one model after another, in a fixed order. So a bug that an earlier model has is not shrunk again,
and the number of jobs does not change the result.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from random import Random
from typing import TypeVar

from mtpcheck._internal.commands.budget import OUT_OF_TIME, Budget
from mtpcheck._internal.commands.extra_models import choice
from mtpcheck._internal.commands.extra_models.changed import ChangedCode, own_part_of
from mtpcheck._internal.commands.extra_models.choice import Choice
from mtpcheck._internal.commands.extra_models.merge import merge_witnesses
from mtpcheck._internal.commands.extra_models.model_run import ModelRun, lines_of, result_of
from mtpcheck._internal.commands.no_gate import STOPPED_RUNNING, NoGate
from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.install.worker_pool import Reply, can_fork
from mtpcheck._internal.install.worker_process import RefusedError, WorkerLostError
from mtpcheck._internal.results.model import BLOCKED, CheckResult, ModelResult, Note
from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.scenarios.extra_models import DEFAULT_MODEL, RegisteredModel
from mtpcheck._internal.scenarios.protocols import Scenario
from mtpcheck._internal.search.judge import PRIORITIES
from mtpcheck._internal.search.law_run import LawRun
from mtpcheck._internal.search.patch.changes import Patch
from mtpcheck._internal.search.search import StopSearch
from mtpcheck._internal.search.witnesses import Witness, is_symptom

T = TypeVar("T")

#: How many models a change may add to a run, and how many of those that it names are tried.
_MOST_FOR_A_CHANGE = 4
_MOST_NAMED_TRIED = 10
_TOO_MANY = f"a change adds at most {_MOST_FOR_A_CHANGE} models; name this one with --model"
#: The notes of an extra model that the check takes over. The others repeat the default model's.
_NOTES_KEPT = (BLOCKED, STOPPED_RUNNING, "revision", "baseline", "in doubt")


class ExtraModelSearch(ExitStack):
    """Closing it ends the workers of every extra model."""

    def __init__(
        self,
        default: LawRun,
        gate: NoGate,
        budget: Budget,
        show_stage: Callable[[str], None],
        on_result: Callable[[CheckResult, list[Witness]], None],
    ) -> None:
        """`on_result` is given all that is known, each time a model ends."""
        super().__init__()
        self._default, self._gate, self._budget = default, gate, budget
        self._show_stage, self._on_result = show_stage, on_result
        self._engine, self._jobs = default.pool.engine, default.pool.scheduler.jobs
        self._threads = ThreadPoolExecutor(self._jobs)
        self.callback(self._threads.shutdown, cancel_futures=True)  # It runs after pools close.
        self._searched: list[ModelRun] = []
        self._found: list[tuple[str, Sequence[Witness]]] = []
        self._results: list[ModelResult] = []
        self._notes: list[Note] = []
        #: The engine that each model was run as, by the model's name.
        self.engines: dict[str, Engine] = {}
        #: What stood in for parts of the engine, in the models that ran.
        self.stand_ins: list[str] = []

    def run(
        self, check: CheckResult, witnesses: Sequence[Witness]
    ) -> tuple[CheckResult, list[Witness]]:
        """Take the default model's result, and return that of all models."""
        self._check, self._started = check, time.monotonic()
        self._found.append((DEFAULT_MODEL, witnesses))
        self._results.append(result_of(DEFAULT_MODEL, "the profile", self._default, check))
        self._search_all([self._start(one) for one in self._choices_of_the_profile()])
        if (patch := self._gate.patch) and (patch.lines or patch.kernel_lines):
            self._search_all(self._runs_for_the_change(patch))
        return self._result()

    @property
    def laws(self) -> dict[str, LawRun]:
        """The search of each extra model, by the model's name."""
        return {run.name: run.law for run in self._searched}

    def _choices_of_the_profile(self) -> list[Choice]:
        if self._default.profile != "nightly":
            return choice.for_ci(self._engine)
        choices = choice.for_nightly(self._engine, self._registered)
        if self._budget.end < math.inf:  # Each night's seed then leaves out other models.
            Random(self._default.seed).shuffle(choices)
            choices.sort(key=lambda one: not one.extra.in_ci)
        return choices

    @cached_property
    def _registered(self) -> list[RegisteredModel]:
        pool = self._default.pool
        self._show_stage("reading the engine's registry of models")
        try:
            reply = pool.scheduler.run(
                lambda: pool.ask("decoding", "registered_models", {}, slow=True),
                PRIORITIES["decoding"].needed,
            )
        except (RefusedError, WorkerLostError) as error:
            self._results.append(ModelResult("the engine's other models", "not-run", str(error)))
            return []
        return from_json(list[RegisteredModel], reply.value)

    def _runs_for_the_change(self, patch: Patch) -> list[ModelRun]:
        by_default, so_far = lines_of([self._default]), self._lines_of(self._searched)
        code = ChangedCode(patch, so_far)
        named = self._new_among(code.named_models(self._registered))
        others = choice.listed_in_spec(self._engine) if code.open_files else []
        others += [model.extra for model in code.nearby_models(self._registered, by_default)]
        tried = [one for one in named if not one.problem][:_MOST_NAMED_TRIED]
        nearby = [Choice(extra, "it may run changed code") for extra in others]
        runs = [self._start(one) for one in self._new_among([*tried, *nearby])]
        self._show_stage("looking for models that run the changed code")
        chosen, unknown = [], []
        for run, is_known in zip(runs, self._map(ModelRun.try_out, runs), strict=True):
            gain, path = code.gain(lines_of([run.law]))
            if not is_known:  # Its search gives the cause, and the gate says whether that is new.
                unknown.append(run)
            elif gain or run.choice in tried:
                if run.choice not in tried:
                    run.choice = run.choice._replace(chosen_by=f"it runs {path}, which has changed")
                chosen.append((gain, run))
        ranked = [run for _, run in sorted(chosen, key=lambda pair: -pair[0])]
        kept, reached = ranked[:_MOST_FOR_A_CHANGE], self._lines_of([*self._searched, *ranked])
        modules = {model.extra.name: model.modules for model in self._registered}
        # The file of a drafter without a target may have run all the same, for a draft method.
        left_out = [
            one
            for one in named
            if one not in tried
            and not (
                one.problem and any(code.is_imported(m, reached) for m in modules[one.extra.name])
            )
        ]
        left_out += [run.choice for run in ranked[_MOST_FOR_A_CHANGE:]]
        refused = [self._start(one._replace(problem=one.problem or _TOO_MANY)) for one in left_out]
        return [*kept, *unknown, *refused]

    def _new_among(self, choices: Iterable[Choice]) -> list[Choice]:
        """Leave out repeats, and the models that have been searched."""
        new: dict[str, Choice] = {}
        for one in choices:
            if one.problem or choice.adds_something(one.extra, self._engine):
                new.setdefault(one.extra.name, one)
        done = {result.name for result in self._results}
        return [one for name, one in new.items() if name not in done]

    def _start(self, one: Choice) -> ModelRun:
        def show_cases() -> None:
            self._show_stage(f"{run.name}, case {len(run.law.judgements)}")

        run = ModelRun(one, self._default, self._budget, show_cases)
        self.enter_context(run.pool)
        return run

    def _search_all(self, runs: Sequence[ModelRun]) -> None:
        for run, _ in zip(runs, self._map(ModelRun.play_ahead, runs), strict=True):
            if run.choice.problem or not (run.law.judgements or self._budget.left):
                reason, why = run.choice.problem or OUT_OF_TIME, run.choice.chosen_by
                self._results.append(ModelResult(run.name, "not-run", reason, chosen_by=why))
            else:
                self._search(run)
                self._on_result(*self._result())
            if can_fork(self._engine):  # A new fork can then replay its findings.
                run.pool.release()
            else:
                run.pool.close()

    def _search(self, run: ModelRun) -> None:
        law, started = run.law, time.monotonic()
        law.bugs_elsewhere = [witness for _, witnesses in self._found for witness in witnesses]
        if patch := self._gate.patch:
            law.own_changes = own_part_of(patch, lines_of([law]), lines_of([self._default]))
        check, witnesses = self._gate.search_extra_model(law)
        check = replace(check, seconds=round(run.seconds + time.monotonic() - started, 2))
        self._searched.append(run)
        self._found.append((run.name, witnesses))
        self._results.append(result_of(run.name, run.choice.chosen_by, law, check))
        kept = (note for note in check.notes if note.label in _NOTES_KEPT)
        self._notes += [replace(note, text=f"on {run.name}, {note.text}") for note in kept]
        self.engines[run.name] = run.pool.engine
        if check.cases:
            self.stand_ins += run.pool.facts.get("stand_ins", ())
        reached = {filename: sorted(lines) for filename, lines in lines_of([law]).items()}
        self._default.pool.count_lines(Reply(None, reached))

    def _result(self) -> tuple[CheckResult, list[Witness]]:
        """An extra model that has no verdict takes none away, unless it ran before the change."""
        check, witnesses = self._check, merge_witnesses(self._found, self._default_shows)
        stopped = [note.text for note in self._notes if note.label == STOPPED_RUNNING]
        if any(witness.finding.severity == "error" for witness in witnesses):
            check = replace(check, verdict="fail")
        elif stopped and check.verdict == "pass":
            check = replace(check, verdict="inconclusive", reason=stopped[0])
        return replace(
            check,
            cases=sum(result.cases for result in self._results),
            seconds=round(check.seconds + time.monotonic() - self._started, 2),
            notes=(*check.notes, *self._notes),
            models=tuple(self._results),
        ), witnesses

    def _default_shows(self, scenario: Scenario) -> bool:
        try:
            return any(is_symptom(f, scenario) for f in self._default.play(scenario).findings)
        except StopSearch:  # It does not take this model's scenario.
            return False

    def _lines_of(self, runs: Iterable[ModelRun]) -> dict[str, set[int]]:
        return lines_of([self._default, *(run.law for run in runs)])

    def _map(self, step: Callable[[ModelRun], T], runs: Sequence[ModelRun]) -> Iterator[T]:
        """Take a step on each model, side by side if there are several jobs."""
        return self._threads.map(step, runs) if self._jobs > 1 else map(step, runs)
