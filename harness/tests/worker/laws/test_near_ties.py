"""Which differences from a request's output alone are put down to rounding, on a made-up engine."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from mtpcheck._internal.results.outputs import Logprob, Output, RequestStep
from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import Request, Settings
from mtpcheck._internal.scenarios.params import Bias, Params
from mtpcheck._internal.worker.laws.decoding import tokens
from mtpcheck._internal.worker.laws.decoding.acceptance import check_acceptance
from mtpcheck._internal.worker.laws.decoding.expected import SoloRuns
from mtpcheck._internal.worker.laws.decoding.outputs import check_logprobs
from mtpcheck._internal.worker.laws.decoding.serve import ServedRequest

#: After token t, the made-up model gives token t + 1 + i the logprob LOGPROBS[i].
LOGPROBS = (-2.0, -2.1, -2.2, -2.3, -2.4, *(-4.0 - i for i in range(20)))


def entry_after(token, top):
    best = tuple(range(token + 1, token + 1 + top))
    return Logprob(best[0], LOGPROBS[0], 1, best, LOGPROBS[:top])


class MadeUpRuns(SoloRuns):
    """Always takes the likeliest token, but draws the second above a temperature of `boundary`."""

    def __init__(self, tolerance, boundary=9.0):
        self.capabilities = DecodingCapabilities(vocab_size=99, tolerance=tolerance)
        super().__init__(SimpleNamespace(capabilities=self.capabilities), cache=None)
        self.boundary = boundary

    def run(self, solo):
        first = solo.prompt[-1] + 1 + (solo.params.temperature > self.boundary)
        generated = list(range(first, first + solo.length))
        entries = [entry_after(token - 1, solo.params.logprobs) for token in generated]
        return ServedRequest("A", Output(generated, "length", entries), [])


def match(runs, output, **params):
    expected = runs.expected_for(Request((10,), len(output), Params(**params)), Settings())
    served = ServedRequest("A", Output(output, "length"), [])
    return tokens.match_tokens(served, len(output), expected, runs, runs.capabilities)


@pytest.mark.parametrize("rival", [12, 15])
def test_tokens_after_a_near_tie_are_judged_from_the_token_that_won(rival):
    runs = MadeUpRuns(tolerance=0.5)
    assert match(runs, [rival, rival + 1, rival + 2]).length == 3
    assert match(runs, [rival, rival + 1, 70]).violation.finding.index == 2


@pytest.mark.parametrize("rival", [16, 70])
def test_a_token_outside_the_top_logprobs_is_no_near_tie(rival):
    assert match(MadeUpRuns(tolerance=0.5), [rival, rival + 1]).violation.finding.index == 0


def test_a_penalty_or_a_bias_does_not_excuse_a_request_under_a_wide_tolerance():
    runs = MadeUpRuns(tolerance=0.5)
    assert match(runs, [11, 70], presence_penalty=1.0).violation
    assert match(runs, [11, 70], repetition_penalty=1.5).violation
    assert match(runs, [12, 13], logit_bias=(Bias(11, 3.0),)).violation


def test_a_tie_that_a_repetition_penalty_may_hide_leaves_the_rest_unjudged():
    result = match(MadeUpRuns(tolerance=0.5), [11, 10, 11], repetition_penalty=0.5)
    assert (result.violation, result.length) == (None, 1)
    assert result.reason == tokens.AFTER_PENALISED_TOKEN


def test_a_seeded_draw_is_excused_only_at_the_boundary_between_two_tokens():
    at_boundary = match(MadeUpRuns(2e-4, boundary=1.000001), [12, 13], temperature=1.0)
    assert (at_boundary.violation, at_boundary.length) == (None, 0)
    assert at_boundary.reason == tokens.AFTER_ROUNDED_DRAW
    assert match(MadeUpRuns(2e-4, boundary=1.01), [12, 13], temperature=1.0).violation
    assert match(MadeUpRuns(2e-4, boundary=1.000001), [13, 14], temperature=1.0).violation


def test_a_tie_among_the_top_logprobs_excuses_only_the_tokens_that_tie():
    right = Logprob(1, -1.0, 1, (1, 2, 3, 4), (-1.0, -3.0, -3.0, -5.0))

    def violations(**changes):
        return list(check_logprobs("A", "logprobs", [replace(right, **changes)], [right], 4, 0.01))

    assert not violations(top_tokens=(1, 3, 2, 4))
    assert violations(top_tokens=(1, 9, 2, 4))
    assert violations(top_tokens=(2, 1, 3, 4))
    assert violations(rank=2)


@pytest.mark.parametrize(
    ("tolerance", "length", "is_wrong"), [(0.5, 2, False), (2e-4, 2, True), (0.5, 3, True)]
)
def test_in_16_bits_a_draft_beyond_the_end_may_have_tied(tolerance, length, is_wrong):
    """Two right drafts are verified, and only the first is accepted."""
    runs, generated = MadeUpRuns(tolerance), [11, 12, 13][:length]
    steps = [
        RequestStep("A", [], 0, [11], [12, 13]),
        RequestStep("A", [12, 13], 1, generated[1:], []),
    ]
    served = ServedRequest("A", Output(generated, "length", drafted=2, accepted=1), steps)
    found = check_acceptance(served, match(runs, generated), 2, False, runs.capabilities)
    assert bool(list(found)) == is_wrong
