"""The test for biased sampling has the error rates that it claims."""

import numpy as np
import pytest

from mtpcheck._internal.results.bias_evidence import smallest_bias, strongest_evidence, threshold
from mtpcheck._internal.scenarios.sampling import MOST_SAMPLING_CASES
from mtpcheck._internal.scenarios.sampling_capabilities import SamplingCapabilities
from mtpcheck._internal.search.plans.sampling import planned_sampling
from mtpcheck._internal.search.profiles import DRAWN_EXAMPLES

STATED = np.array([0.1, 0.15, 0.25, 0.3, 0.2])
DRAWS, ALPHA = 2000, 0.05


def simulate(actual, runs=200):
    """The evidence from each of many samples that are drawn from `actual`, and not `STATED`."""
    random, probs = np.random.default_rng(0), np.tile(STATED, (DRAWS, 1))
    groups = np.ones((DRAWS, 1), dtype=bool)
    return [
        strongest_evidence(probs, random.choice(5, DRAWS, p=actual), groups) for _ in range(runs)
    ]


def alarm_rate(actual):
    return np.mean([e.log_ratio >= threshold(e.tests, ALPHA) for e in simulate(actual)])


def test_a_correct_sampler_raises_an_alarm_at_most_at_the_rate_alpha():
    assert alarm_rate(STATED) <= ALPHA


def test_the_smallest_bias_is_detected_about_95_percent_of_the_time():
    (evidence,) = simulate(STATED, runs=1)
    bias = smallest_bias(DRAWS, evidence.tests, ALPHA)
    # The hardest bias to detect is spread over half of the probability mass.
    hardest = STATED * np.where(np.arange(5) < 3, 1 + 2 * bias, 1 - 2 * bias)
    assert alarm_rate(hardest) >= 0.93


@pytest.mark.parametrize(
    "capabilities",
    [
        SamplingCapabilities(),
        SamplingCapabilities(variants=("a", "b"), minor_variants=("c",), effort=0.3),
    ],
    ids=["one variant", "like vLLM"],
)
def test_the_sampling_law_runs_no_more_scenarios_than_alpha_is_divided_among(capabilities):
    drawn = max(DRAWN_EXAMPLES["sampling"].values()) * capabilities.effort
    assert len(planned_sampling(capabilities, 3, 0)) + drawn <= MOST_SAMPLING_CASES
