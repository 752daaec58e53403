"""Runs a law on the user's scenario files, alone or before the scenarios that it generates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hypothesis import strategies as st

from mtpcheck._internal.commands.own_scenarios.files import ScenarioFile
from mtpcheck._internal.commands.own_scenarios.fit import scenario_for, why_not_judgeable
from mtpcheck._internal.results.judgement import Count, Coverage, Judgement
from mtpcheck._internal.results.model import SCENARIO_FILE, CheckResult, Finding, Note
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.scenarios.decoding import DecodingScenario
from mtpcheck._internal.scenarios.extra_models import name_of_model
from mtpcheck._internal.scenarios.protocols import Scenario
from mtpcheck._internal.search.law_run import LawResult, LawRun
from mtpcheck._internal.search.plans.registry import LawPlan
from mtpcheck._internal.search.search import Search, StopSearch
from mtpcheck._internal.search.verdict import Blocked, verdict_of
from mtpcheck._internal.search.witnesses import Witness, features_of, is_symptom, key_of

#: The features that a scenario can ask for and still not reach, each with its setting.
_SETTING_OF_FEATURE = {
    "chunked_prefill": "chunk",
    **{name: name for name in ("async_scheduling", "graph_padding", "prefix_cache", "preemption")},
}


@dataclass
class OwnScenarioRun(LawRun):
    """A file that the engine cannot play keeps the law from passing, and the others are played."""

    files: Sequence[ScenarioFile] = ()
    #: Whether it plays the files alone, and generates no scenarios.
    only_files: bool = False
    #: By the file's name, its scenario as this engine plays it, or else why it cannot.
    _scenarios: dict[str, Scenario] = field(default_factory=dict)
    _unplayable: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.only_files:
            self.database = None

    def set_up(self) -> LawPlan:
        """Raises UsageError for a file that exceeds the limits of the engine's model."""
        plan = super().set_up()
        for file in self.files:
            scenario = scenario_for(file, self.pool.engine, self.capabilities)
            if problem := why_not_judgeable(scenario, self.capabilities):
                self._unplayable[file.name] = problem
            else:
                self._scenarios[file.name] = scenario
        if not self.only_files:
            return plan
        self.coverage = replace(self.coverage, required=[])
        return LawPlan([], st.nothing(), in_order=plan.in_order)

    def play_plan(self, search: Search, plan: LawPlan) -> list[Scenario]:
        self.prefetch(list(self._scenarios.values()), certain=True)
        for name, scenario in list(self._scenarios.items()):
            try:
                self.play(scenario)
            except StopSearch as refusal:
                self._unplayable[name] = str(refusal)
                del self._scenarios[name]
            else:
                search.play([scenario])
        generated = [] if self.only_files else super().play_plan(search, plan)
        return list(dict.fromkeys([*self._scenarios.values(), *generated]))

    def run(
        self,
        search: Search,
        explore: Callable[[LawPlan], None],
        prepare: Callable[[], None] = lambda: None,
        blocked: Blocked | None = None,
    ) -> LawResult:
        check = super().run(search, explore, prepare, blocked).check
        was_stopped = check.verdict == "not-run" or not self._has_played_all(search)
        if self.only_files and not was_stopped:
            check = replace(self._verdict_of_files(search), seconds=check.seconds)
        if not was_stopped and (reason := self._why_no_pass()):
            check = replace(check, reason=reason)
            if check.verdict != "fail":
                check = replace(check, verdict="inconclusive" if self._scenarios else "not-run")
        notes = [
            Note(SCENARIO_FILE, self._outcome_of(file, search), file.name) for file in self.files
        ]
        return LawResult(replace(check, notes=(*notes, *check.notes)), search)

    def with_files(self, witness: Witness) -> Witness:
        """Add a note for each file that shows the witness's bug."""
        notes = [
            Note(SCENARIO_FILE, path=name)
            for name, scenario in self._scenarios.items()
            for finding in self.judgements.get(scenario, Judgement()).findings
            if _is_same_bug(witness, finding, scenario)
        ]
        finding = replace(witness.finding, notes=(*witness.finding.notes, *dict.fromkeys(notes)))
        return replace(witness, finding=finding)

    def _has_played_all(self, search: Search) -> bool:
        return all(scenario in search.judgements for scenario in self._scenarios.values())

    def _verdict_of_files(self, search: Search) -> CheckResult:
        """A search must reach every feature to pass. Files need only be judged in full."""
        judgements = search.judgements.values()
        counted = [
            name
            for name in self.coverage.counted
            if Count.sum(j.counts[name] for j in judgements if name in j.counts).total
        ]
        notes = [note for note in self.coverage.notes if note.label != "out of reach"]
        coverage = Coverage(notes=notes, counted=counted)
        return verdict_of(self.law, search, coverage, None, None, min_cases=1)

    def _why_no_pass(self) -> str | None:
        reasons = [f"{name} was not played: {why}" for name, why in self._unplayable.items()]
        reasons += [
            f"{name} gave the law nothing to judge"
            for name, scenario in self._scenarios.items()
            if judged_nothing(self.judgements[scenario])
        ]
        if len(reasons) > 1:
            return f"{reasons[0]}; {len(reasons) - 1} more of the files got no verdict"
        return next(iter(reasons), None)

    def _outcome_of(self, file: ScenarioFile, search: Search) -> str:
        scenario = self._scenarios.get(file.name)
        if scenario is None or scenario not in search.judgements:
            return f"not played: {self._unplayable.get(file.name, 'the law ended before it')}"
        whole = self.judgements[scenario]
        # Behind a gate, the search has seen only the new findings.
        if any(finding.severity == "error" for finding in search.judgements[scenario].findings):
            outcome = "failed"
        elif any(finding.severity == "error" for finding in whole.findings):
            outcome = "shows only known bugs"
        else:
            outcome = "no verdict" if judged_nothing(whole) or whole.doubts else "passed"
        if idle := _settings_without_effect(scenario, whole):
            outcome += f"; {', '.join(idle)} never took effect"
        if file.found_on and (then := _model_of(file.found_on)) != _model_of(
            self.pool.engine.choice
        ):
            outcome += (
                f"; it was found on another model ({then}), which `mtpcheck replay` would use"
            )
        return outcome


def judged_nothing(judgement: Judgement) -> bool:
    """Say whether a scenario is free of findings only because nothing in it could be judged."""
    return not (judgement.findings or any(count.judged for count in judgement.counts.values()))


def _is_same_bug(witness: Witness, finding: Finding, scenario: Scenario) -> bool:
    """Shrinking may change a bug's symptom, but it keeps the features that the bug needs."""
    if is_symptom(witness.finding, witness.scenario) and is_symptom(finding, scenario):
        return features_of(witness.scenario) <= features_of(scenario)
    return key_of(finding) == key_of(witness.finding)


def _settings_without_effect(scenario: Scenario, judgement: Judgement) -> list[str]:
    if not isinstance(scenario, DecodingScenario):
        return []
    return [
        setting
        for feature, setting in _SETTING_OF_FEATURE.items()
        if getattr(scenario.settings, setting) and judgement.mix.get(feature) == 0
    ]


def _model_of(choice: EngineChoice) -> str:
    return name_of_model(choice.model and Path(choice.model).name, choice.args)
