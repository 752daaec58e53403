"""Cuts the plan of `decoding` down to what an extra model has time for."""

import math
from dataclasses import fields, replace

from mtpcheck._internal.scenarios.capabilities import Capabilities
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.search.plans.decoding import mix_scenarios
from mtpcheck._internal.search.plans.registry import LawPlan, plan_law
from mtpcheck._internal.search.plans.schedule_edges import model_edge_scenarios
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
    plan, decoding = plan_law("decoding", capabilities, 1, seed), capabilities.decoding
    mixes = mix_scenarios(decoding, 1, seed)
    others = [s for s in plan.planned[len(mixes) :] if s.features() <= _SEEN_BY_A_MODEL]
    if effort >= 1:
        mixes = mix_scenarios(decoding, 2, seed)
    count = min(math.ceil(len(others) * effort), len(others))
    kept = [others[number * len(others) // count] for number in range(count)]
    kept += map(decoding.fit, model_edge_scenarios(decoding, seed))
    kept += map(decoding.fit, shard_edge_scenarios(decoding.vocab_size, decoding.ranks))
    return replace(plan, planned=[*mixes, *kept], effort=effort, in_order=True)
