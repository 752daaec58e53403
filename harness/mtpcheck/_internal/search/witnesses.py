"""A finding together with the scenario that shows it, and what makes two findings the same."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from mtpcheck._internal.results.kernel_faults import can_mask, names_its_cause
from mtpcheck._internal.results.model import UNLOADED_WEIGHT, WRONG_COUNT, Finding
from mtpcheck._internal.scenarios.protocols import FeatureScenario, Scenario

#: The rules of a lost worker. Such a scenario is not shrunk, as each try might cost a time-out.
LOSSES = ("worker-died", "hang")
#: In a subject, this separates the symptom from the features that the bug needs.
_WITH = " with "


class Key(NamedTuple):
    """What a finding has in common with the same finding from any other scenario."""

    rule: str
    subject: str


@dataclass(frozen=True)
class Witness:
    finding: Finding
    scenario: Scenario


@dataclass(frozen=True)
class NamedBug:
    """A shrunk scenario and the symptoms that it stands for, its own first.

    It is stored, so that a later search can give the same bug the same name.
    """

    scenario: Any
    symptoms: tuple[Key, ...]


def key_of(finding: Finding) -> Key:
    if names_its_cause(finding):
        return Key(finding.rule, finding.subject)
    return Key(finding.rule, finding.subject.partition(_WITH)[0])


def is_symptom(finding: Finding, scenario: Scenario) -> bool:
    """Say whether many bugs could cause this finding, as they could a wrong token."""
    is_specific = names_its_cause(finding) or finding.rule in (WRONG_COUNT, UNLOADED_WEIGHT)
    return not is_specific and isinstance(scenario, FeatureScenario)


def features_of(scenario: Any) -> frozenset[str]:
    return frozenset(scenario.features())


def masking_features(witnesses: Iterable[Witness]) -> set[frozenset[str]]:
    """Return the features that each bug needs, for the bugs that may hide others."""
    return {
        features_of(witness.scenario)
        for witness in witnesses
        if isinstance(witness.scenario, FeatureScenario) and can_mask(witness.finding)
    }


def named_by_features(finding: Finding, shrunk: Scenario) -> Witness:
    """Add to a symptom's subject the features that are left in its shrunk scenario."""
    return Witness(with_features(finding, features_of(shrunk)), shrunk)


def with_features(finding: Finding, features: frozenset[str]) -> Finding:
    subject = _WITH.join(filter(None, (finding.subject, ", ".join(sorted(features)))))
    return replace(finding, subject=subject)


def features_in_subject(finding: Finding) -> frozenset[str]:
    """Return the features that `with_features` has added to a subject."""
    listed = finding.subject.removeprefix(key_of(finding).subject).removeprefix(_WITH)
    return frozenset(filter(None, listed.split(", ")))
