"""Which differences between two hand-made outputs become findings in float32."""

from dataclasses import replace

import pytest

from mtpcheck._internal.compare.divergence import OutputPair, diff_drafts, diff_tokens
from mtpcheck._internal.compare.generation import Generation
from mtpcheck._internal.compare.judge import assess
from mtpcheck._internal.compare.noise import Noise
from mtpcheck._internal.results.outputs import Logprob, Output, RequestStep

FLOAT32 = Noise(1e-6, 1e-3, 1e-3)


def generation(token, margin, steps=(), others=(4, 5, 6)):
    """Make the output `[7, token]`, where `token` is 1 or 2 and beats the other by `margin`."""
    tail = (-3.0, -4.0, -5.0)
    entries = [
        Logprob(7, -0.1, 1, (7, 8, 4, 5, 6), (-0.1, -2.0, *tail)),
        Logprob(token, -1.0, 1, (token, 3 - token, *others), (-1.0, -1.0 - margin, *tail)),
    ]
    return Generation(Output([7, token], "length", entries), list(steps))


def paired(first, second):
    return OutputPair((5,), first, second, max_tokens=2)


def rules(diff):
    return [finding.rule for finding in assess(diff, FLOAT32, ("a", "b")).findings]


def test_tokens_may_diverge_at_a_near_tie():
    diff = diff_tokens(paired(generation(1, 1e-5), generation(2, 1e-5)))
    assert (rules(diff), diff.diverged_at) == ([], 1)


def test_tokens_may_not_diverge_at_a_clear_margin():
    assert rules(diff_tokens(paired(generation(1, 0.5), generation(2, 0.5)))) == ["other-token"]


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"tokens": [7], "finish_reason": "stop"}, "other-length"),
        ({"tokens": [7, 1, 9]}, "other-length"),
        ({"logprobs": []}, "other-logprob"),
        ({"logprobs": [Logprob(7, -0.1, 1), Logprob(1, -1.0, 1)]}, "other-logprob"),
        ({"logprobs": generation(1, 0.5, others=(5, 4, 6)).output.logprobs}, "other-logprob"),
    ],
)
def test_missing_or_misplaced_tokens_and_logprobs_are_findings(change, rule):
    correct = generation(1, 0.5)
    changed = Generation(replace(correct.output, **change))
    assert rules(diff_tokens(paired(correct, changed))) == [rule]


def test_a_logprob_that_is_not_a_number_is_a_difference():
    pair = paired(generation(1, 0.5), generation(1, float("nan")))
    assert "other-logprob" in {d.rule for d in diff_tokens(pair).differences if d.size > 1}


@pytest.mark.parametrize(("margin", "expected"), [(1e-5, []), (0.5, ["other-draft"])])
def test_drafts_may_diverge_only_at_a_near_tie(margin, expected):
    pair = paired(*(generation(1, 0.5, [RequestStep("A", [], 0, [7], [d])]) for d in (4, 9)))
    diff = diff_tokens(pair)
    diff_drafts(pair, diff, lambda tokens, drafts: margin)
    assert rules(diff) == expected
