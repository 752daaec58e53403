"""Cuts the plan of `decoding` down to what an extra model has time for."""

import math
from collections.abc import Sequence
from dataclasses import fields, replace

from mtpcheck._internal.scenarios.capabilities import Capabilities
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Settings
from mtpcheck._internal.search.plans.registry import LawPlan, plan_law
from mtpcheck._internal.search.plans.shard_edges import shard_edge_scenarios

#: The features that change what a model's layers, caches and drafter are given. Sampling
#: parameters and text do not, so the scenarios that are planned for those are left out.
_SEEN_BY_A_MODEL = {
    *(field.name for field in fields(Settings)),
    *("accept", "abort", "stop", "logprobs", "draft_logprobs"),
}


def plan_extra_model(capabilities: Capabilities, effort: float, seed: int) -> LawPlan:
    """With full effort, the mixes hold every pair of features, and with less every value.

    A pass needs only the values, as an engine may tie two features together for one kind of model.
    """
    plan = plan_law("decoding", capabilities, 1, seed)
    mixes = _mixes_of(plan_law("decoding", capabilities, 2, seed) if effort >= 1 else plan, seed)
    others = [
        s for s in plan.planned[len(_mixes_of(plan, seed)) :] if s.features() <= _SEEN_BY_A_MODEL
    ]
    count = min(math.ceil(len(others) * effort), len(others))
    kept = [others[number * len(others) // count] for number in range(count)]
    decoding = capabilities.decoding
    kept += map(decoding.fit, shard_edge_scenarios(decoding.vocab_size, decoding.ranks))
    return replace(plan, planned=[*mixes, *kept], effort=effort, in_order=True)


def _mixes_of(plan: LawPlan, seed: int) -> Sequence[DecodingScenario]:
    """A plan begins with a scenario for each mix of features."""
    return plan.planned[: len(plan.features.covering_mixes(seed))] if plan.features else []
