"""What a request's options mean, and that each is derived so that it takes effect where it says."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from tokenizers import Tokenizer

from mtpcheck._internal.results.outputs import Output
from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.scenarios.request_options import OPTION_NAMES, RequestOptions
from mtpcheck._internal.search.plans.decoding import planned_decoding
from mtpcheck._internal.worker.engines.text_params import TextParams
from mtpcheck._internal.worker.engines.vocabulary import Vocabulary
from mtpcheck._internal.worker.laws.decoding.constraints import check_constraints, first_breach
from mtpcheck._internal.worker.laws.decoding.derive import with_constraints, with_output_options
from mtpcheck._internal.worker.laws.decoding.ends import reason_to_end
from mtpcheck._internal.worker.laws.decoding.serve import ServedRequest
from mtpcheck._internal.worker.laws.decoding.text import check_options, expected_text

VOCABULARY = Vocabulary.of(256, (2,))
PLAIN = TextParams(vocabulary=VOCABULARY)
OUTPUT = [93, 140, 157, 234, 121, 94, 216, 64, 33, 163]
EVERYTHING = DecodingCapabilities(
    vocab_size=256,
    options=OPTION_NAMES,
    variants={"sampled_drafts": (True,), "verifier": ("block",)},
)


def derived(vocabulary=VOCABULARY, **options):
    return with_constraints(Params(), RequestOptions(**options), vocabulary, lambda _: OUTPUT)


def rules(tokens, params):
    return [violation.finding.rule for violation in check_constraints("A", tokens, params, OUTPUT)]


@pytest.mark.parametrize("size", [256, 677, 20_000])
def test_the_written_tokenizer_agrees_with_the_vocabulary(size, tmp_path):
    vocabulary, tokens = Vocabulary.of(size, (2,), end=17), list(range(size))
    tokenizer = Tokenizer.from_file(f"{vocabulary.write(tmp_path)}/tokenizer.json")
    assert tokenizer.encode(vocabulary.spell(tokens)).ids == tokens
    assert tokenizer.decode(tokens) == vocabulary.decode(tokens)
    assert tokenizer.token_to_id("</think>") == 17


@pytest.mark.parametrize("index", [0, 1, 5])
@pytest.mark.parametrize(
    "option", ["banned_word", "banned_phrase", "allowed_tokens", "grammar", "thinking_budget"]
)
def test_a_constraint_first_forbids_the_token_at_its_index(option, index):
    params = derived(**{option: index})
    assert first_breach(OUTPUT, params).position == index
    assert rules(OUTPUT, params) == ["broken-constraint"]
    assert rules(OUTPUT[:index], params) == []


def test_a_grammar_starts_after_the_reasoning():
    params = derived(Vocabulary.of(256, (2,), end=OUTPUT[3]), reasoning_end=3, grammar=0)
    assert first_breach(OUTPUT, params).position == 4


def test_a_complete_grammar_allows_only_the_end_token():
    params = replace(PLAIN, grammar=(0, 1))
    assert first_breach([8, 12, 2], params) is None
    assert first_breach([8, 12, 8], params).position == 2


def test_a_constraint_must_not_act_before_it_has_to():
    params = derived(banned_phrase=5)
    assert rules([*OUTPUT[:5], 7], params) == []
    assert rules([*OUTPUT[:4], 7], params) == ["broken-constraint"]


def test_a_budget_is_closed_in_full_unless_the_reasoning_has_ended():
    params = derived(thinking_budget=2)
    assert rules([*OUTPUT[:2], *VOCABULARY.closing, 7], params) == []
    assert rules([*OUTPUT[:2], VOCABULARY.closing_word, 7], params) == ["broken-constraint"]
    assert first_breach([VOCABULARY.reasoning_end, *OUTPUT], params) is None


@pytest.mark.parametrize(("min_tokens", "length"), [(0, 6), (5, 6), (6, 7)])
def test_a_stop_string_ends_the_request_in_its_token_unless_min_tokens_bars_it(min_tokens, length):
    params = with_output_options(PLAIN, RequestOptions(stop_string=5), OUTPUT)
    params = replace(params, min_tokens=min_tokens)
    assert next(n for n in range(1, 11) if reason_to_end(OUTPUT[:n], params, ())) == length


def test_the_text_is_cut_at_a_stop_string_or_a_stop_token():
    tokens, stopped = [4, 5, 8], replace(PLAIN, stop_strings=("bC",))
    assert expected_text(tokens, PLAIN) == "BaBbCa"
    assert expected_text(tokens, stopped) == "BaB"
    assert expected_text(tokens, replace(stopped, include_stop=True)) == "BaBbC"
    assert expected_text(tokens, replace(PLAIN, stop_token_ids=(8,))) == "BaBb"


@pytest.mark.parametrize(
    ("in_batch", "alone", "is_wrong"),
    [
        ([[-1.0, -2.0]], [[-1.0, -2.0]], False),
        ([[-1.0, -2.5]], [[-1.0, -2.0]], True),
        ([], [[-1.0, -2.0]], True),
        ([[-1.0]], [[-1.0]], True),
        ([], [], True),
    ],
)
def test_each_named_token_needs_its_logprob_even_if_it_is_missing_alone(in_batch, alone, is_wrong):
    params = replace(PLAIN, logprob_tokens=(4, 5))
    served = ServedRequest("A", Output([4], "length", token_logprobs=in_batch), [])
    expected = SimpleNamespace(params=params, is_sampled=False, unconstrained=[4])
    solo_runs = SimpleNamespace(token_logprobs=lambda _: Output([4], None, token_logprobs=alone))
    match = SimpleNamespace(expected=expected, length=1)
    subjects = [found.finding.subject for found in check_options(served, match, solo_runs, 2e-4)]
    assert subjects == (["token_logprobs"] if is_wrong else [])


def test_ci_plans_every_option_and_way_to_verify_and_quick_plans_none():
    def planned(strength):
        return set().union(*(s.features() for s in planned_decoding(EVERYTHING, strength, 0)))

    added = {*OPTION_NAMES, "sampled_drafts", "verifier"}
    assert added <= planned(2)
    assert not added & planned(1)


def test_what_an_engine_lacks_is_taken_out_of_a_scenario():
    request = Request((5,), 4, options=RequestOptions(grammar=1, stream=1))
    scenario = DecodingScenario(Settings(1, verifier="block"), (request,))
    capabilities = DecodingCapabilities(options=("stream",), variants={"verifier": ("greedy",)})
    assert capabilities.lacks(scenario) == {"grammar", "verifier"}
    assert capabilities.fit(scenario).features() == {"drafts", "stream"}


@pytest.mark.parametrize("options", [{"grammar": -1}, {"samples": 0}, {"stream": 0}])
def test_an_option_out_of_range_is_refused(options):
    with pytest.raises(ValueError, match="out of range"):
        from_json(Request, {"prompt": [5], "max_tokens": 4, "options": options})
