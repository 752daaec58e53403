"""A seeded drafter must show it when an engine gives it the wrong hidden state."""

from itertools import count
from random import Random

import pytest

from mtpref import LLM, SamplingParams
from mtpref.engine._drafter import Drafter
from mtpref.models._tiny import TINY_FAMILIES, tiny_config, write_checkpoint

DRAFTS = 3


def serve(model):
    """Return how many rounds accepted each position, and the drafts after each output."""
    llm, random = LLM(model, num_speculative_tokens=DRAFTS), Random(0)
    params = SamplingParams(temperature=0, max_tokens=48, ignore_eos=True)
    outputs = {
        str(n): llm.add_request(str(n), random.choices(range(128), k=4 + n), params)
        for n in range(24)
    }
    accepted, drafts = [0] * DRAFTS, {}
    while llm.has_unfinished_requests():
        for step in llm.step().requests:
            drafts[step.request_id, len(outputs[step.request_id].token_ids)] = (
                step.next_draft_token_ids
            )
            for position in range(step.num_accepted):
                accepted[position] += 1
    return accepted, {key: tokens for key, tokens in drafts.items() if tokens}


@pytest.fixture(scope="module", params=["built-in", *TINY_FAMILIES])
def model_and_run(request, tmp_path_factory):
    model = None
    if request.param != "built-in":
        write_checkpoint(model := tmp_path_factory.mktemp("model"), tiny_config(request.param))
    return model, serve(model)


@pytest.mark.parametrize("position", range(DRAFTS))
def test_a_wrong_state_changes_drafts_and_lowers_acceptance(model_and_run, position, monkeypatch):
    model, (accepted, drafts) = model_and_run
    forward, passes, states = Drafter._forward, count(), []

    def with_wrong_state(self, token_ids, hidden, common):
        if next(passes) % DRAFTS == position:
            # The last pass gets the state of the pass before, and the others a neighbouring row's.
            hidden = states[-1] if position == DRAFTS - 1 else hidden.roll(1, 0)
        states.append(hidden)
        return forward(self, token_ids, hidden, common)

    monkeypatch.setattr(Drafter, "_forward", with_wrong_state)
    wrong_accepted, wrong_drafts = serve(model)
    both = drafts.keys() & wrong_drafts.keys()
    changed = sum(drafts[key][position] != wrong_drafts[key][position] for key in both)
    assert changed > 0.4 * len(both)
    assert wrong_accepted[position] < 0.85 * accepted[position]
    assert accepted[-1] > 50  # With the right state, whole runs of drafts are still accepted.
