"""Forced patterns of acceptance, stops inside them, and the built-in model's drafts."""

from itertools import product

import pytest

from mtpref import LLM, SamplingParams
from mtpref_testkit.judging import worst_logprob_error
from mtpref_testkit.subjects import Subject, acceptance_rate

PROMPT = [5, 17, 3]
ORACLE = Subject.builtin().oracle()
TEXT = ORACLE.generate_greedy(PROMPT, SamplingParams(max_tokens=24, ignore_eos=True))


def greedy(**params):
    return SamplingParams(temperature=0, **{"max_tokens": len(TEXT), "ignore_eos": True} | params)


def finish(llm):
    steps = []
    while llm.has_unfinished_requests():
        steps += llm.step().requests
    return steps


@pytest.mark.parametrize("async_scheduling", [False, True])
def test_a_script_forces_any_pattern_of_acceptance(async_scheduling):
    llm = LLM(num_speculative_tokens=3, block_size=4, async_scheduling=async_scheduling)
    outputs = {}
    for pattern in product(range(4), repeat=3):
        script, at = list(TEXT), 1
        for accepted in pattern:
            at += accepted + 1
            script[at - 1] = (script[at - 1] + 1) % 128
        outputs[pattern] = llm.add_request(str(pattern), PROMPT, greedy(), draft_script=script)
    steps = finish(llm)
    for pattern, output in outputs.items():
        seen = [s.num_accepted for s in steps if s.request_id == str(pattern) and s.is_decode]
        assert tuple(seen[:3]) == pattern
        assert output.token_ids == TEXT


@pytest.mark.parametrize("async_scheduling", [False, True])
def test_every_stop_is_exact_at_every_place_in_an_accepted_run(async_scheduling):
    assert len(set(TEXT[:11])) == 11
    llm = LLM(num_speculative_tokens=4, async_scheduling=async_scheduling)
    cases = []
    for n in range(1, 12):
        for reason, params in [
            ("length", {"max_tokens": n}),
            ("stop", {"stop_token_ids": [TEXT[n - 1]]}),
            ("stop", {"stop_token_ids": [TEXT[n - 1]], "min_tokens": n - 1}),
            ("stop", {"stop_sequences": [TEXT[max(n - 3, 0) : n]]}),
        ]:
            params = greedy(**params, logprobs=1, draft_logprobs=1)
            output = llm.add_request(str(len(cases)), PROMPT, params, draft_script=TEXT)
            cases.append((output, n, reason))
    finish(llm)
    for output, n, reason in cases:
        assert (output.token_ids, output.finish_reason) == (TEXT[:n], reason)
        assert len(output.logprobs) == len(output.draft_logprobs) == n


@pytest.mark.parametrize("min_tokens", range(7))
def test_eos_comes_as_soon_as_min_tokens_allows(min_tokens):
    params = greedy(ignore_eos=False, logit_bias={2: 100}, min_tokens=min_tokens)
    [output] = LLM(num_speculative_tokens=4).generate([PROMPT], params)
    assert output.token_ids == [*TEXT[:min_tokens], 2]


@pytest.mark.parametrize("drafts", [1, 2, 3, 4])
def test_the_built_in_model_accepts_most_drafts_but_not_all(drafts):
    assert 0.5 < acceptance_rate(LLM(num_speculative_tokens=drafts)) < 0.85


@pytest.mark.parametrize("layer", range(4))
def test_each_layers_cache_matters(layer):
    """A spoiled target cache changes the text. A spoiled drafter cache changes the drafts alone."""
    runs = []
    for spoil in (False, True):
        llm = LLM(enable_prefix_caching=False)
        outputs = [llm.add_request(str(n), range(n, n + 12), greedy()) for n in range(8)]
        llm.step()
        if spoil:
            llm._runner.cache.values[layer][32:].neg_()
        drafts = [step.draft_token_ids for step in finish(llm)]
        runs.append(([output.token_ids for output in outputs], drafts))
    (text, drafts), (spoiled_text, spoiled_drafts) = runs
    assert drafts != spoiled_drafts
    assert (text == spoiled_text) == (layer == 3)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 0.02), ("bfloat16", 0.15)])
def test_half_precision_stays_near_the_oracle(dtype, tolerance):
    assert 1e-5 < worst_logprob_error(LLM(dtype=dtype), ORACLE) < tolerance
