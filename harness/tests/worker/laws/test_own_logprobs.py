"""A server's tokens are held against its own logprobs."""

from types import SimpleNamespace

import pytest

from mtpcheck._internal.results.outputs import Logprob, Output
from mtpcheck._internal.scenarios.decoding import Request
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.laws.decoding.black_box.own_logprobs import check_choices

THIRD_LIKELIEST = Output([7], "length", [Logprob(7, -2.0, 3, (5, 6, 7), (-0.7, -1.2, -2.0))])


@pytest.mark.parametrize(("top_k", "rules"), [(2, ["not-the-best"]), (3, []), (0, []), (-1, [])])
def test_a_sampled_token_must_be_within_top_k_if_that_is_set(top_k, rules):
    params = Params(temperature=1.0, top_k=top_k)
    expected = SimpleNamespace(params=params, request=Request((3,), 1, params))
    violations = check_choices("A", THIRD_LIKELIEST, expected, 2e-4, lambda tokens: None)
    assert [violation.finding.rule for violation in violations] == rules
