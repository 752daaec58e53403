"""Drafting and verifying leaves each token with the target model's distribution.

The law's test is statistical, and its draws are seeded. So a scenario always ends the same way.
"""

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from mtpcheck.testing import sampling_scenarios

from .engines import examples
from .known_bugs import avoided, ignored


@seed(0)
@examples(3)
@given(data=st.data())
def test_speculation_keeps_the_distribution(mtpcheck_engine, data):
    engine = mtpcheck_engine
    scenario = data.draw(sampling_scenarios(engine, without=avoided(engine, "sampling")))
    engine.check(scenario, ignore=ignored(engine, "sampling"))


def test_it_fails_if_a_rejection_draws_from_the_target_and_not_the_residual(reference_with_bug):
    engine = reference_with_bug("kernels/_torch.py", "torch.where(use_residual, residual, p)", "p")
    with pytest.raises(AssertionError, match="biased: token_ids"):
        test_speculation_keeps_the_distribution(engine)
