"""Speculative sampling has the target's distribution."""

from collections import Counter
from dataclasses import replace
from itertools import product

import pytest
import torch

from mtpref import LLM, SamplingParams
from mtpref.kernels._base import TORCH_KERNELS
from mtpref_testkit.exact import assert_lossless
from mtpref_testkit.subjects import Subject

PROMPT = [1, 3]


def test_the_exact_distribution_is_the_targets():
    assert_lossless(TORCH_KERNELS, "cpu")


def test_the_exact_check_sees_a_sampler_that_ignores_the_draft_distribution():
    def biased(p, q, *rest):
        return TORCH_KERNELS.rejection_sample(p, torch.ones_like(q), *rest)

    with pytest.raises(AssertionError):
        assert_lossless(replace(TORCH_KERNELS, rejection_sample=biased), "cpu")


@pytest.mark.parametrize(
    ("params", "script"),
    [
        ({"temperature": 1.5}, []),
        ({"top_k": 4, "top_p": 0.85, "frequency_penalty": 0.7, "repetition_penalty": 1.3}, []),
        (
            {"min_p": 0.2, "presence_penalty": -0.5, "logit_bias": {4: 1}, "min_tokens": 2},
            [0, 3, -1, 4],
        ),
    ],
    ids=["plain", "truncated and penalized", "biased and scripted"],
)
def test_whole_outputs_follow_the_oracle(tmp_path, params, script):
    """A chi-squared test of the whole engine's four-token outputs, on five tokens."""
    subject = Subject.write(tmp_path, "glm4_moe", {"vocab_size": 5}, layers=1, hidden_size=16)
    params = SamplingParams(max_tokens=4, ignore_eos=True, **params)
    # A drafter that is as good as the target would leave the rejection branch untested.
    llm, count = subject.engine(max_num_seqs=2000, max_model_len=8, block_size=4), 3000
    llm._runner.drafter.model.layers[0].norm.weight.mul_(0.1)
    outputs = [llm.add_request(str(i), PROMPT, params, draft_script=script) for i in range(count)]
    while llm.has_unfinished_requests():
        llm.step()
    rate = sum(o.num_accepted for o in outputs) / sum(o.num_drafted for o in outputs)
    assert 0.1 < rate < 0.8

    seen = Counter(tuple(output.token_ids) for output in outputs)
    exact = exact_outputs(subject.oracle(), params)
    assert all(exact[text] > 0 for text in seen)
    common = [text for text in exact if exact[text] * count >= 10]
    cells = [(seen[text], exact[text] * count) for text in common]
    cells.append((count - sum(n for n, _ in cells), count - sum(mean for _, mean in cells)))
    statistic = sum((n - mean) ** 2 / max(mean, 1) for n, mean in cells)
    p_value = torch.special.gammaincc(torch.tensor(len(common) / 2), torch.tensor(statistic / 2))
    assert len(common) > 10
    assert p_value > 1e-3


def exact_outputs(oracle, params):
    chances = {(): 1.0}
    for length in range(params.max_tokens):
        for text in product(range(5), repeat=length):
            probs = oracle.distribution(oracle.logits([*PROMPT, *text])[-1], PROMPT, text, params)
            before = chances.pop(text)
            chances |= {(*text, token): before * p for token, p in enumerate(probs.tolist())}
    return chances


def test_seeds():
    def sample(engine_seed, seed):
        outputs = LLM(seed=engine_seed).generate([PROMPT] * 2, SamplingParams(seed=seed))
        return [output.token_ids for output in outputs]

    seeded, unseeded = sample(0, 7), sample(0, None)
    assert seeded[0] == seeded[1] == sample(1, 7)[0] != sample(0, 8)[0]
    assert unseeded[0] != unseeded[1]
    assert unseeded == sample(0, None) != sample(1, None)


@pytest.mark.parametrize(
    "params", [{"temperature": 1e-40}, {"top_p": 1e-30}, {"min_p": 1}, {"top_k": 1}]
)
def test_extreme_parameters_are_greedy(params):
    outputs = LLM().generate(
        [PROMPT] * 2, [SamplingParams(temperature=0), SamplingParams(**params)]
    )
    assert outputs[0].token_ids == outputs[1].token_ids
