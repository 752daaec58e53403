"""The knobs of the `sampling` law's scenarios."""

from dataclasses import replace
from functools import partial
from random import Random

from mtpcheck._internal.scenarios.decoding import MAX_DRAFTS
from mtpcheck._internal.scenarios.sampling import VOCAB_SIZE, SamplingScenario
from mtpcheck._internal.scenarios.sampling_capabilities import SamplingCapabilities
from mtpcheck._internal.search.patch.knobs.knob import Change, Knob
from mtpcheck._internal.search.patch.knobs.params import RANGES, with_changed

#: As many as a drawn scenario has. A planned one may have twenty times as many.
_ROUNDS = 8


def sampling_knobs(capabilities: SamplingCapabilities) -> list[Knob]:
    variants = capabilities.all_variants

    def turn_variant(old: SamplingScenario, change: Change, random: Random) -> SamplingScenario:
        return replace(old, variant=random.choice(variants), rounds=_ROUNDS)

    knobs = [Knob("draft speculative spec k step depth", 1, MAX_DRAFTS, _turn_drafts)]
    if len(variants) > 1:
        knobs.append(Knob(" ".join(variants), 0, 1, turn_variant))
    for field, (words, low, high) in RANGES.items():
        if field not in capabilities.unsupported and field != "min_tokens":
            knobs.append(Knob(words, low, high, partial(_turn_param, field)))
    return knobs


def _turn_drafts(scenario: SamplingScenario, change: Change, random: Random) -> SamplingScenario:
    return replace(scenario, drafts=change(scenario.drafts), rounds=_ROUNDS)


def _turn_param(
    field: str, scenario: SamplingScenario, change: Change, random: Random
) -> SamplingScenario:
    params, index = list(scenario.params), random.randrange(len(scenario.params))
    params[index] = with_changed(params[index], field, change, VOCAB_SIZE, random)
    return replace(scenario, params=tuple(params), rounds=_ROUNDS)
