"""The sampling law's test has the error rates that it states."""

import numpy as np
import pytest
from mtpcheck._internal.search.laws import LAWS

from mtpcheck._internal.results.bias_evidence import smallest_bias, strongest, threshold
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.scenarios.sampling import MOST_SAMPLING_CASES
from mtpcheck._internal.search.plans.sampling import planned_sampling
from mtpcheck._internal.worker.laws.distribution import adjust, probabilities

STATED = np.array([0.1, 0.15, 0.25, 0.3, 0.2])
DRAWS, ALPHA = 2000, 0.05


def alarms(true, runs=200):
    random, probs = np.random.default_rng(0), np.tile(STATED, (DRAWS, 1))
    groups = np.ones((DRAWS, 1), dtype=bool)
    found = [strongest(probs, random.choice(5, DRAWS, p=true), groups) for _ in range(runs)]
    return np.mean([e.log_ratio >= threshold(e.tests, ALPHA) for e in found]), found[0].tests


def test_false_alarms_and_power():
    rate, tests = alarms(STATED)
    assert rate <= ALPHA
    bias = smallest_bias(DRAWS, tests, ALPHA)
    # The hardest bias to see is spread over half the mass.
    worst = STATED * np.where(np.arange(5) < 3, 1 + 2 * bias, 1 - 2 * bias)
    assert alarms(worst)[0] >= 0.93


def test_the_false_alarm_rate_is_shared_among_enough_scenarios():
    most = len(planned_sampling({}, 3, 0)) + max(LAWS["sampling"].examples.values())
    assert most <= MOST_SAMPLING_CASES


@pytest.mark.parametrize(
    ("params", "weights"),
    [
        (Params(), [0, 1, 0, 0]),
        (Params(temperature=0.5), [4, 16, 1, 9]),
        (Params(temperature=1, top_k=2), [0, 4, 0, 3]),
        (Params(temperature=1, top_p=0.75), [2, 4, 0, 3]),
        (Params(temperature=1, top_k=3, top_p=0.75), [0, 4, 0, 3]),
        (Params(temperature=1, min_p=0.6), [0, 4, 0, 3]),
    ],
)
def test_truncation(params, weights):
    probs, certain = probabilities(np.log([[2.0, 4, 1, 3]]), params)
    assert certain.all()
    assert probs[0] == pytest.approx(np.array(weights) / sum(weights))


def test_a_token_on_a_cut_off_is_left_out():
    _, certain = probabilities(np.log([[2.0, 4, 1, 3]]), Params(temperature=1, top_p=0.7))
    assert not certain.any()


def test_penalties():
    params = Params(repetition_penalty=2, presence_penalty=1, frequency_penalty=0.5)
    adjusted = adjust(np.array([[4.0, -4, 4, 4]]), np.array([[0, 1, 2, 0]]), [0], params)
    assert adjusted.tolist() == [[2, -9.5, 0, 4]]


def test_a_tie_at_the_top_k_edge_leaves_top_p_uncertain():
    logits = np.log([[0.4, 0.25, 0.175, 0.175], [0.4, 0.25, 0.2, 0.15]])
    _, certain = probabilities(logits, Params(temperature=1.0, top_k=3, top_p=0.7))
    assert certain.tolist() == [False, True]
