"""With speculation and in any batch, a request generates what it does alone."""

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from mtpcheck.testing import DecodingScenario, Request, Settings, decoding_scenarios

from .engines import examples
from .known_bugs import avoided, ignored


@seed(0)
@examples(5)
@given(data=st.data())
def test_a_request_generates_what_it_does_alone(mtpcheck_engine, data):
    engine = mtpcheck_engine
    scenario = data.draw(decoding_scenarios(engine, without=avoided(engine, "decoding")))
    engine.check(scenario, ignore=ignored(engine, "decoding"))


def right_drafts_save_steps(generation):
    """A law of our own: a step gives one token, and one more for each draft that is right."""
    output = generation.outputs["A"]
    steps = [step.requests["A"] for step in generation.steps if "A" in step.requests]
    _prefill, *decodes = (len(step.new_tokens) for step in steps if step.new_tokens)
    wanted = [1 + right for right in output.request.accept]
    assert decodes[: len(wanted)] == wanted


@seed(0)
@examples(2)
@given(drafts=st.integers(1, 3), data=st.data())
def test_each_right_draft_gives_a_token(mtpcheck_engine, drafts, data):
    """`accept` scripts the drafts, so that so many of them are right in each step."""
    accept = data.draw(st.tuples(st.integers(0, drafts), st.just(drafts)))
    request = Request(prompt=mtpcheck_engine.encode("Hello"), max_tokens=14, accept=accept)
    scenario = DecodingScenario(settings=Settings(drafts=drafts), requests=(request,))
    right_drafts_save_steps(mtpcheck_engine.generate(scenario))


def test_it_fails_if_rejected_drafts_stay_in_the_cache(reference_with_bug):
    engine = reference_with_bug(
        "engine/_verifier.py",
        "batch.query_lens[:n] - verdict.num_rejected)",
        "batch.query_lens[:n])",
    )
    with pytest.raises(AssertionError, match=r"error\[decoding/"):
        test_a_request_generates_what_it_does_alone(engine)


def test_our_law_fails_if_the_last_draft_is_never_accepted(reference_with_bug):
    engine = reference_with_bug(
        "kernels/_torch.py",
        "_leading(drafts == best[:, :-1], num_drafts)",
        "_leading(drafts == best[:, :-1], (num_drafts - 1).clamp(min=0))",
    )
    with pytest.raises(AssertionError, match=r"assert \[.*\] == \["):
        test_each_right_draft_gives_a_token(engine)
