"""Chooses the scenarios that differ from a failing one in a single respect."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.scenarios.batch import BatchScenario
from mtpcheck._internal.scenarios.decoding import DecodingScenario
from mtpcheck._internal.scenarios.protocols import FeatureScenario, Scenario
from mtpcheck._internal.scenarios.sampling import SamplingScenario

WITHOUT_SPECULATION = "without speculation"
#: A request of a shrunk scenario seldom needs a second block of this size.
_LARGE_BLOCK = 64


class TwinScenario(NamedTuple):
    """A scenario that differs from the failing one in a single respect."""

    #: It completes the sentence "The scenario passes ...".
    label: str
    scenario: Scenario
    #: What the failure needs, if the twin passes: a feature's name, or a word for it.
    topic: str = ""


def twins_of(scenario: Scenario, finding: Finding) -> list[TwinScenario]:
    """The twins that differ least come first. Most pass, as the scenario has been shrunk."""
    distinct: dict[Scenario, TwinScenario] = {}
    for twin in _candidates(scenario, finding):
        if twin.scenario != scenario:
            distinct.setdefault(twin.scenario, twin)
    return list(distinct.values())


def _candidates(scenario: Scenario, finding: Finding) -> Iterator[TwinScenario]:
    if isinstance(scenario, BatchScenario) and len(scenario.ops) > 1:
        label = f"without its final '{scenario.ops[-1].kind}'"
        yield TwinScenario(label, replace(scenario, ops=scenario.ops[:-1]), scenario.ops[-1].kind)
        yield from _with_the_same_last_step(scenario)
    if isinstance(scenario, FeatureScenario):
        for feature in sorted(scenario.features() - {"drafts"}):
            yield TwinScenario(f"without {feature}", scenario.without({feature}), feature)
    if isinstance(scenario, DecodingScenario):
        yield from _of_decoding(scenario, finding)
    elif isinstance(scenario, SamplingScenario):
        if scenario.drafts > 1:
            yield TwinScenario("with one draft", replace(scenario, drafts=1))
        if scenario.pair != "equal" and not scenario.hostile:
            label = "with a drafter that is the same as the target"
            yield TwinScenario(label, replace(scenario, pair="equal"), "rejection")
    elif not isinstance(scenario, BatchScenario):
        for simpler in sorted(scenario.simpler(), key=lambda s: s.size(), reverse=True):
            if lacking := [step for step in scenario.steps() if step not in simpler.steps()]:
                yield TwinScenario(f"without '{lacking[0]}'", simpler)


def _with_the_same_last_step(scenario: BatchScenario) -> Iterator[TwinScenario]:
    for simpler in scenario.simpler():
        if simpler.ops and simpler.ops[-1].kind == scenario.ops[-1].kind:
            yield TwinScenario("with a simpler batch before that step", simpler)
            return


def _of_decoding(scenario: DecodingScenario, finding: Finding) -> Iterator[TwinScenario]:
    settings = scenario.settings
    if request := scenario.named().get(name := (finding.request or "").partition(".")[0]):
        alone = replace(scenario, requests=(replace(request, arrival=0),))
        yield TwinScenario(f"with request {name} alone", alone)
    longest = max(len(request.prompt) + request.max_tokens for request in scenario.requests)
    if settings.block_size < longest + 2 * settings.drafts <= _LARGE_BLOCK:
        larger = replace(scenario, settings=replace(settings, block_size=_LARGE_BLOCK))
        yield TwinScenario(f"with blocks of {_LARGE_BLOCK} tokens", larger, "block")
    if settings.drafts > 1:
        fewer = replace(settings, drafts=settings.drafts - 1)
        label = "with one draft" if fewer.drafts == 1 else f"with {fewer.drafts} drafts"
        yield TwinScenario(label, replace(scenario, settings=fewer))
    yield TwinScenario(WITHOUT_SPECULATION, scenario.without({"drafts"}), "drafts")
