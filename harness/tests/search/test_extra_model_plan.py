"""The short plan of an extra model keeps the scenarios that its kind of layers needs."""

import pytest

from mtpcheck._internal.scenarios.capabilities import Capabilities, DecodingCapabilities
from mtpcheck._internal.search.plans.decoding import planned_decoding
from mtpcheck._internal.search.plans.extra_model import plan_extra_model
from mtpcheck._internal.search.plans.schedule_edges import model_edge_scenarios


@pytest.mark.parametrize("effort", [0.1, 0.6, 1])
def test_a_prompt_of_one_token_joins_a_recurrent_model_at_any_effort(effort):
    decoding = DecodingCapabilities(vocab_size=256, min_block_size=16, has_recurrent_state=True)
    planned = plan_extra_model(Capabilities(decoding=decoding), effort, seed=0).planned
    assert any(
        scenario.settings.drafts and len(request.prompt) == 1 and request.arrival
        for scenario in planned
        for request in scenario.requests
    )


@pytest.mark.parametrize("effort", [0.1, 1])
def test_a_request_reaches_the_limit_after_rejections_under_async_scheduling(effort):
    decoding = DecodingCapabilities(vocab_size=256, min_block_size=16)
    planned = plan_extra_model(Capabilities(decoding=decoding), effort, seed=0).planned
    assert any(
        scenario.settings.async_scheduling
        and len(scenario.requests) > 1
        and request.accept == (0,)
        and len(request.prompt) + request.max_tokens == scenario.settings.max_len
        for scenario in planned
        for request in scenario.requests
    )


def test_a_model_that_the_user_names_gets_the_same_edges_as_an_extra_model():
    decoding = DecodingCapabilities(
        vocab_size=256,
        min_block_size=16,
        has_recurrent_state=True,
        variants={"processed_logprobs": (True,)},
    )
    edges = [decoding.fit(scenario) for scenario in model_edge_scenarios(decoding, seed=0)]
    planned = planned_decoding(decoding, strength=2, seed=0)
    assert len(edges) == 2
    assert all(scenario in planned for scenario in edges)
