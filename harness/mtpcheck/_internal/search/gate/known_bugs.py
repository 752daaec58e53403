"""A bug that a baseline or a revision has, and the failures that it can account for."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from mtpcheck._internal.results.law_record import Failure, RecordedBug
from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.scenarios.capabilities import Capabilities
from mtpcheck._internal.scenarios.decoding import DecodingScenario
from mtpcheck._internal.scenarios.protocols import SCENARIO_TYPES, FeatureScenario, Scenario
from mtpcheck._internal.search.witnesses import (
    Key,
    NamedBug,
    Witness,
    features_in_subject,
    features_of,
    is_symptom,
    key_of,
)


@dataclass(eq=False)
class KnownBug:
    #: The finding as it was reported then.
    finding: Finding
    #: Why it does not fail the run.
    reason: str
    #: The scenario that showed it. A baseline's entry may have none.
    scenario: Scenario | None = None
    #: The findings under which it shows. A crash gains a key when its code has moved.
    keys: set[Key] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.keys.add(key_of(self.finding))

    @classmethod
    def from_record(cls, law: str, bug: RecordedBug, reason: str) -> "KnownBug":
        """Raises ValueError if the record's scenario is not one of this law."""
        finding = Finding(law, bug.rule, bug.severity, bug.message, bug.path, subject=bug.subject)
        keys = {Key(rule, name) for rule, names in bug.symptoms.items() for name in names}
        return cls(finding, reason, from_json(SCENARIO_TYPES[law], bug.scenario, "scenario"), keys)

    @property
    def features(self) -> frozenset[str]:
        """The features that the bug needs, as far as they are known."""
        if isinstance(self.scenario, FeatureScenario):
            return features_of(self.scenario)
        return features_in_subject(self.finding)

    @property
    def failure(self) -> Failure:
        """How its scenario fails, whichever request it is in."""
        return Failure.of(replace(self.finding, subject=key_of(self.finding).subject))

    def explains(self, finding: Finding, scenario: Scenario) -> bool:
        """Say whether this bug has shown as this finding, and the scenario has its features."""
        if key_of(finding) not in self.keys:
            return False
        if self.finding.severity == "warning" and finding.severity == "error":
            return False
        if is_symptom(finding, scenario):
            return self.features <= features_of(scenario)
        return self.scenario is not None or self.finding.path == finding.path

    def fits(self, capabilities: Capabilities) -> bool:
        """Say whether an engine has the features of the bug's scenario."""
        if not isinstance(self.scenario, DecodingScenario):
            return True
        return self.features <= capabilities.decoding.fit(self.scenario).features()

    def named(self) -> NamedBug:
        """Return the bug in the form in which a search gives it the same name again."""
        own = key_of(self.finding)
        return NamedBug(self.scenario, (own, *sorted(self.keys - {own})))


def recorded_bugs(
    witnesses: Sequence[Witness], named: Sequence[NamedBug]
) -> tuple[RecordedBug, ...]:
    """Turn the result of a search into the bugs of a record."""
    bugs = []
    for witness in witnesses:
        finding, symptoms = witness.finding, dict[str, list[str]]()
        scenario: Any = witness.scenario
        if is_symptom(finding, scenario):
            keys = {key for bug in named if bug.scenario == scenario for key in bug.symptoms}
            for rule, subject in sorted(keys):
                symptoms.setdefault(rule, []).append(subject)
        severity = finding.own_severity or finding.severity
        bugs.append(
            RecordedBug(
                finding.rule,
                finding.subject,
                severity,
                finding.message,
                finding.path,
                asdict(scenario),
                symptoms,
            )
        )
    return tuple(bugs)
