"""Bad requests and settings are refused with the cause, and harm nothing else."""

import numpy as np
import pytest
import torch

from mtpref import LLM, RequestError, SamplingParams
from mtpref_testkit.subjects import Subject

GREEDY = SamplingParams(temperature=0, max_tokens=8)
EXPECTED = Subject.builtin().oracle().generate_greedy([5, 17, 3], GREEDY)


@pytest.mark.parametrize(
    ("request_id", "prompt", "params", "cause"),
    [
        ("bad", [], {}, "the prompt is empty"),
        ("bad", [1] * 64, {}, "64 tokens, .* max_model_len=64"),
        ("bad", [1, 128], {}, "the prompt has token 128, outside the vocabulary of 128"),
        ("bad", [-1], {}, "the prompt has token -1"),
        ("bad", [1.5], {}, "must be a list of token ids"),
        ("bad", "hello", {}, "not text"),
        ("bad", [1], {"logit_bias": {500: 1}}, "logit_bias has token 500"),
        ("bad", [1], {"stop_token_ids": [128]}, "stop_token_ids has token 128"),
        ("bad", [1], {"stop_sequences": [[1, 999]]}, "stop_sequences has token 999"),
        ("bad", [1], {"logprobs": 129}, "logprobs is 129"),
        ("bad", [1], {"min_tokens": 1, "stop_token_ids": range(128)}, "every token is a stop"),
        ("bad", [1] * 30, {}, "never fit: .* need 12 KV blocks .* num_blocks is 8"),
        ("good", [1], {}, "same id"),
        (7, [1], {}, "must be a string"),
    ],
)
def test_a_bad_request_leaves_the_others_running(request_id, prompt, params, cause):
    llm = LLM(max_model_len=64, block_size=4, num_blocks=8)
    good = llm.add_request("good", [5, 17, 3], GREEDY)
    llm.step()
    with pytest.raises(RequestError, match=cause):
        llm.add_request(request_id, prompt, SamplingParams(**params))
    while llm.has_unfinished_requests():
        llm.step()
    assert good.token_ids == EXPECTED


def test_generate_runs_the_good_prompts_before_it_raises():
    with pytest.raises(RequestError, match="request '1' is refused: the prompt is empty") as caught:
        LLM().generate([[5, 17, 3], [], [5, 17, 3]], GREEDY)
    assert [output.token_ids for output in caught.value.outputs] == [EXPECTED, [], EXPECTED]
    assert caught.value.outputs[1].finish_reason == "refused"


@pytest.mark.parametrize(
    "params",
    [
        {"temperature": -1},
        {"temperature": float("nan")},
        {"temperature": "hot"},
        {"top_p": 0},
        {"top_p": 1.1},
        {"top_k": -2},
        {"top_k": 1.5},
        {"min_p": 2},
        {"repetition_penalty": 0},
        {"presence_penalty": 3},
        {"max_tokens": 0},
        {"max_tokens": None},
        {"min_tokens": 17},
        {"seed": -1},
        {"logprobs": True},
        {"logit_bias": {1: float("inf")}},
        {"stop_sequences": [[]]},
        {"stop_sequences": [1, 2]},
        {"stop_sequences": ["end"]},
    ],
    ids=str,
)
def test_impossible_sampling_parameters_are_named(params):
    with pytest.raises(RequestError, match=next(iter(params))):
        SamplingParams(**params)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"num_speculative_tokens": 9}, "at most 8"),
        ({"num_mtp_layers": 4}, "has 3 MTP layers"),
        ({"block_size": 0}, "block_size"),
        ({"num_blocks": 0}, "num_blocks"),
        ({"max_model_len": 513}, "512 positions"),
        ({"dtype": "int8"}, "dtype"),
        ({"device": "tpu"}, "device"),
        ({"device": "cuda:99"}, "torch sees"),
        ({"kernels": "magic"}, "kernels"),
        ({"kernels": "triton"}, "TRITON_INTERPRET"),
    ],
    ids=str,
)
def test_impossible_settings_are_named(settings, cause, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(ValueError, match=cause):
        LLM(**settings)


def test_draft_logprobs_need_speculation():
    with pytest.raises(RequestError, match="needs speculation"):
        LLM(num_speculative_tokens=0).generate([[1]], SamplingParams(draft_logprobs=1))


def test_arrays_and_tensors_are_prompts_too():
    for prompts in (np.array([[5, 17, 3]]), torch.tensor([[5, 17, 3]])):
        assert LLM().generate(prompts, GREEDY)[0].token_ids == EXPECTED


def test_stop_tokens_can_be_a_tensor():
    params = SamplingParams(temperature=0, stop_token_ids=torch.tensor(EXPECTED[2:3]))
    assert LLM().generate([[5, 17, 3]], params)[0].token_ids == EXPECTED[:3]
