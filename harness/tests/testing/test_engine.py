"""`mtpcheck.testing.Engine` and the strategies."""

import re
import shlex

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from mtpcheck._internal.cli.main import main
from mtpcheck.testing import (
    DecodingScenario,
    Engine,
    NotRunError,
    Params,
    Request,
    RequestOptions,
    SamplingScenario,
    Settings,
    batch_scenarios,
    decoding_scenarios,
    metadata_scenarios,
    sampling_scenarios,
)
from mtpcheck_testkit.toy_engine import CRASHES_WITH_THREE_DRAFTS, KEEPS_REJECTED_DRAFT

pytestmark = pytest.mark.xdist_group("testing")  # They share one reference engine.

MISCOUNTS = ("rounds.append((guesses, accepted))", "rounds.append(([0] * drafts, accepted))")


def serving(*requests, **settings):
    requests = requests or (Request(prompt=(1, 2), max_tokens=8),)
    return DecodingScenario(settings=Settings(**{"drafts": 2, **settings}), requests=requests)


def test_generate_plays_scripted_drafts_and_gives_every_step(reference):
    request = Request(reference.encode("abc"), 7, Params(logprobs=2), accept=(2, 0))
    generation = reference.generate(serving(request))
    output, steps = generation.outputs["A"], [step.requests["A"] for step in generation.steps]
    assert [(step.accepted, len(step.new_tokens)) for step in steps[:3]] == [(0, 1), (2, 3), (0, 1)]
    assert sum((step.new_tokens for step in steps), ()) == output.tokens
    assert steps[1].drafts == steps[0].next_drafts
    assert len(steps[0].slots[0]) == len("abc")
    assert (output.request, output.finish_reason) == (request, "length")
    assert tuple(max(entry, key=entry.get) for entry in output.logprobs) == output.tokens


def test_a_law_sees_more_steps_than_a_finding_would_keep(reference):
    late = Request((1, 2), 2, arrival=450)
    assert reference.generate(serving(late)).steps[450].requests.keys() == {"A"}


def test_an_own_law_fails_as_it_asserts_and_with_the_scenario(reference):
    def nothing_is_rejected(generation):
        assert generation.outputs["A"].accepted == generation.outputs["A"].drafted

    reference.check(serving(Request((1, 2), 7, accept=(2,))), law=nothing_is_rejected)
    with pytest.raises(AssertionError, match=r"(?s)assert 0 == .*add A \(prompt \[1, 2\]"):
        reference.check(serving(Request((1, 2), 7, accept=(0,))), law=nothing_is_rejected)
    with pytest.raises(TypeError, match="a law must assert"):
        reference.check(serving(), law=lambda generation: False)


def test_lists_do_for_tuples_and_a_bad_value_is_named(reference):
    reference.check(DecodingScenario(Settings(drafts=1), [Request([1, 2], 3, accept=[1])]))
    with pytest.raises(ValueError, match=r"requests\[0\].params.top_p is 7, but it must be from"):
        reference.check(serving(Request((1,), 3, Params(top_p=7))))
    with pytest.raises(ValueError, match="the model's tokens are 0 to 127"):
        reference.check(serving(Request((500,), 3)))
    with pytest.raises(TypeError, match=r"Engine.encode"):
        Request("Hello", 3)
    with pytest.raises(TypeError, match="a scenario is one of"):
        reference.check({"requests": []})


def test_a_scenario_that_was_not_played_or_not_judged_is_no_pass(reference):
    with_grammar = serving(Request((1,), 3, options=RequestOptions(grammar=1)))
    assert (reference.supports(serving()), reference.supports(with_grammar)) == (True, False)
    with pytest.raises(NotRunError, match=r"options\.grammar is out of reach"):
        reference.check(with_grammar)
    aborted_in_its_prefill = serving(Request((1,) * 9, 3, abort_after=1), chunk=2)
    with pytest.raises(NotRunError, match="nothing to judge"):
        reference.check(aborted_in_its_prefill)


@seed(0)
@settings(max_examples=25, deadline=None, database=None)
@given(st.data())
def test_drawn_scenarios_fit_the_engine_and_lack_what_is_left_out(reference, data):
    decoding = data.draw(decoding_scenarios(reference, without=["chunk", "logprobs", "stop"]))
    metadata = data.draw(metadata_scenarios(reference, without=["full"]))
    sampling = data.draw(sampling_scenarios(reference, without=["top_k"]))
    drawn = (decoding, metadata, sampling, data.draw(batch_scenarios(reference)))
    assert all(map(reference.supports, drawn))
    assert decoding.features().isdisjoint(["chunk", "logprobs", "stop"])
    assert "full" not in metadata.groups
    assert "top_k" not in sampling.features()


def test_a_misspelt_feature_is_refused(reference):
    with pytest.raises(ValueError, match="Did you mean 'preemption'"):
        decoding_scenarios(reference, without=["preemptions"])


def test_a_failure_has_expected_and_got_and_a_replay_command(toy):
    with Engine(toy(KEEPS_REJECTED_DRAFT)) as engine, pytest.raises(AssertionError) as failure:
        engine.check(serving(Request((3,), 8)))
    text = str(failure.value)
    assert re.search(r"expected +\[?6\b", text), text
    assert re.search(r"name +wrong-token: token_ids", text)
    assert main(shlex.split(re.search(r"mtpcheck (replay .*)", text)[1])) == 1


def test_ignore_and_only_select_findings_by_name(toy):
    with Engine(toy(MISCOUNTS, CRASHES_WITH_THREE_DRAFTS)) as engine:
        engine.check(serving(), ignore=["wrong-acceptance"])
        for selection in ({"ignore": ["wrong"]}, {"only": "wrong-acceptance: num_accepted"}):
            with pytest.raises(AssertionError, match="wrong-acceptance"):
                engine.check(serving(), **selection)
        with pytest.warns(UserWarning, match="also shows 'wrong-acceptance: num_accepted'"):
            engine.check(serving(), only="wrong-token")
        assert len(engine.generate(serving()).outputs["A"].tokens) == 8
        for selection in ({"ignore": ["crash"]}, {"only": "wrong-token"}):
            with pytest.raises(NotRunError, match=r"ended early .* 'crash: ZeroDivisionError in"):
                engine.check(serving(drafts=3), **selection)
        with pytest.raises(AssertionError, match=r"(?s)ZeroDivisionError.*In the engine's process"):
            engine.generate(serving(drafts=3))


def test_a_law_over_steps_has_no_verdict_on_an_engine_that_shows_none(toy):
    def has_steps(generation):
        assert all(step.requests for step in generation.steps)

    with Engine(toy()) as engine, pytest.raises(NotRunError, match="steps cannot be seen"):
        engine.check(serving(), law=has_steps)


def test_an_engine_that_cannot_run_says_why(toy, tmp_path):
    with pytest.raises(NotRunError, match="does not exist"):
        Engine(tmp_path / "nowhere")
    with Engine(toy(("def decode", "import missing_module\ndef decode"))) as engine:
        with pytest.raises(NotRunError, match=r"did not start .*missing_module"):
            engine.check(serving())
        assert not engine.supports(SamplingScenario(params=(Params(),)))
        with pytest.raises(NotRunError, match="does not run this law"):
            batch_scenarios(engine)
    with pytest.raises(NotRunError, match="has been closed"):
        engine.check(serving())
