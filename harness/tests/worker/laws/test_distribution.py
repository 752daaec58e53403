"""The distribution that the laws expect a request's sampling parameters to give."""

import numpy as np
import pytest

from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.laws.distribution import adjust_logits, probabilities


@pytest.mark.parametrize(
    ("params", "weights"),
    [
        (Params(), [0, 1, 0, 0]),
        (Params(temperature=0.5), [4, 16, 1, 9]),
        (Params(temperature=1, top_k=2), [0, 4, 0, 3]),
        (Params(temperature=1, top_k=-1), [2, 4, 1, 3]),
        (Params(temperature=1, top_p=0.75), [2, 4, 0, 3]),
        (Params(temperature=1, top_k=3, top_p=0.75), [0, 4, 0, 3]),
        (Params(temperature=1, min_p=0.6), [0, 4, 0, 3]),
    ],
)
def test_temperature_and_truncation_give_the_expected_distribution(params, weights):
    probs, certain = probabilities(np.log([[2.0, 4, 1, 3]]), params)
    assert certain.all()
    assert probs[0] == pytest.approx(np.array(weights) / sum(weights))


def test_a_token_exactly_at_the_top_p_cutoff_makes_the_distribution_uncertain():
    _, certain = probabilities(np.log([[2.0, 4, 1, 3]]), Params(temperature=1, top_p=0.7))
    assert not certain.any()


def test_penalties_lower_the_logits_of_tokens_that_have_occurred():
    params = Params(repetition_penalty=2, presence_penalty=1, frequency_penalty=0.5)
    adjusted = adjust_logits(np.array([[4.0, -4, 4, 4]]), np.array([[0, 1, 2, 0]]), [0], params)
    assert adjusted.tolist() == [[2, -9.5, 0, 4]]


def test_a_tie_at_the_top_k_edge_leaves_top_p_uncertain():
    logits = np.log([[0.4, 0.25, 0.175, 0.175], [0.4, 0.25, 0.2, 0.15]])
    _, certain = probabilities(logits, Params(temperature=1.0, top_k=3, top_p=0.7))
    assert certain.tolist() == [False, True]
