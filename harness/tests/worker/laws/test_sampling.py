"""The `sampling` law's toy models and hostile rows, on a sampler in NumPy."""

from dataclasses import asdict, replace
from functools import partial

import numpy as np
import pytest

from mtpcheck._internal.results.outputs import NO_TOKEN
from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.scenarios.sampling import HostileRow, SamplingScenario
from mtpcheck._internal.scenarios.sampling_capabilities import SamplingCapabilities
from mtpcheck._internal.search.plans.sampling import planned_sampling
from mtpcheck._internal.search.search import Search
from mtpcheck._internal.worker.engines.toy_sampling import SamplingDriver
from mtpcheck._internal.worker.laws.sampling.law import SamplingLaw
from mtpcheck._internal.worker.laws.sampling.toy_models import toy_model, toy_requests
from mtpcheck_testkit.numpy_sampler import MISTAKES, NumpySampler

PLANNED = planned_sampling(SamplingCapabilities(), strength=2, seed=0)
BY_PAIR = {scenario.pair: scenario for scenario in PLANNED if scenario.pair != "close"}
HOSTILE = {(s.hostile.model, s.hostile.value): s for s in PLANNED if s.hostile}


def found(sampler, scenario):
    findings = SamplingLaw(sampler).judge(scenario).findings
    return {(finding.rule, finding.subject, finding.request) for finding in findings}


class LeavesTheVocabulary(NumpySampler):
    """Like an argmax over a padded block, it takes the first padding for a row of NaN."""

    def softmax(self, logits):
        only_minus_infinity = np.isneginf(logits).all(axis=1, keepdims=True)
        return super().softmax(np.where(only_minus_infinity, 0, logits))

    def draw(self, weights, noise):
        is_nan = np.isnan(weights).all(axis=1)
        return np.where(is_nan, weights.shape[1], super().draw(weights, noise))


class SpreadsNan(NumpySampler):
    def softmax(self, logits):
        return super().softmax(logits - logits.max())


class TrustsTheResidual(NumpySampler):
    def residual(self, p, q):
        return np.maximum(p - q, 0)


class EndsRequests(NumpySampler):
    """The requests in these rows get no token after their first round."""

    def __init__(self, rows):
        super().__init__()
        self._rows = rows

    def sample(self, *arguments):
        tokens = super().sample(*arguments)
        tokens[self._rows, 1:] = NO_TOKEN
        return tokens


class ArgmaxInBlocks(SamplingDriver):
    """A greedy sampler that finds each block's best token, and then the best block."""

    capabilities = SamplingCapabilities(has_wide_vocabulary=True)
    block = 8192

    def best(self, row):
        starts = range(0, len(row), self.block)
        return max(map(partial(self.best_of_block, row), starts), key=row.__getitem__)

    def best_of_block(self, row, start):
        return start + row[start : start + self.block].argmax()

    def sample(self, model, prompts, rows, drafts, rounds):
        following = np.array([self.best(row) for row in model.logits("target")])
        tokens = np.full((len(rows), rounds, drafts + 1), NO_TOKEN)
        last = np.array([prompt[-1] for prompt in prompts])
        for number in range(rounds):
            last = tokens[:, number, 0] = following[model.toy_tokens(last)]
        return tokens


class ForgetsTheBlocksOffset(ArgmaxInBlocks):
    def best(self, row):
        return super().best(row) % self.block


class SkipsTheShortBlock(ArgmaxInBlocks):
    def best(self, row):
        return super().best(row[: max(len(row) // self.block, 1) * self.block])


@pytest.mark.parametrize("mistaken", [ForgetsTheBlocksOffset, SkipsTheShortBlock])
def test_only_a_wide_vocabulary_shows_a_mistake_between_blocks(mistaken):
    narrow = SamplingScenario((Params(),), contextual=True)
    wide = replace(narrow, wide=True)
    assert found(ArgmaxInBlocks(), wide) == found(mistaken(), narrow) == set()
    assert found(mistaken(), wide) == {("impossible-token", "token_ids", "group 0")}


def test_a_driver_without_a_wide_vocabulary_says_so_and_is_not_given_one():
    assert not any(scenario.wide for scenario in PLANNED)
    assert any("wide vocabulary" in n.text for n in SamplingLaw(NumpySampler()).coverage().notes)


def test_a_sound_sampler_passes_every_pair_and_hostile_row():
    for scenario in (*BY_PAIR.values(), *HOSTILE.values()):
        assert found(NumpySampler(), scenario) == set()


@pytest.mark.parametrize(
    ("mistake", "pair"),
    list(zip(MISTAKES, ["rivals", "far", "rivals", "equal", "disjoint", "equal"], strict=True)),
)
def test_each_known_mistake_shows_on_its_pair(mistake, pair):
    assert found(NumpySampler(mistake), BY_PAIR[pair])


def test_a_scenario_from_before_there_were_pairs_keeps_its_toy_model():
    model = toy_model(from_json(SamplingScenario, {"params": [{}], "model": 3}))
    assert model.target[5].tolist() == pytest.approx([-0.1, 1.1, 0.7, -0.5, 0.3, -0.9])
    assert model.drafter[5].tolist() == pytest.approx([0.14, 2.3, -0.5, -0.74, -0.42, -0.18])


def test_the_hostile_row_comes_at_the_prefill_and_at_each_place_of_a_round():
    scenario = HOSTILE["target", "NaN"]
    model, requests = toy_model(scenario), toy_requests(scenario)
    prompts, rows = [r.prompt for r in requests], [r.params for r in requests]
    tokens = LeavesTheVocabulary().sample(model, prompts, rows, scenario.drafts, scenario.rounds)
    meetings = np.argwhere(tokens == len(model.target))
    for temperature in (0, 1):
        places = [(n, place) for row, n, place in meetings if rows[row].temperature == temperature]
        assert places == [(0, 0), (1, 0), (1, 1), (1, 2)]


def test_a_token_outside_the_vocabulary_is_found_in_the_output_and_in_a_models_input():
    findings = found(LeavesTheVocabulary(), HOSTILE["target", "NaN"])
    assert ("out-of-vocabulary", "token_ids", "group 1, hostile at 2") in findings
    assert ("out-of-vocabulary", "input_ids", "drafter") in findings
    assert not {request for _, _, request in findings} & {"group 0", "group 1"}


def test_such_a_finding_is_shrunk_to_one_request_and_named_by_its_row():
    search = Search(SamplingLaw(LeavesTheVocabulary()).judge)
    search.play([HOSTILE["target", "NaN"]])
    search.shrink()
    (witness,) = search.witnesses
    assert witness.finding.subject == "token_ids with NaN, hostile target"
    assert witness.scenario.hostile == HostileRow("target", "NaN", (1,))
    assert from_json(SamplingScenario, asdict(witness.scenario)) == witness.scenario


def test_harm_to_the_other_requests_is_found_whether_they_are_greedy_or_sampled():
    harmed = {request for _, _, request in found(SpreadsNan(), HOSTILE["target", "NaN"])}
    assert {"group 0", "group 1"} <= harmed


def test_a_hostile_drafter_must_not_change_even_its_own_request():
    findings = found(TrustsTheResidual(), HOSTILE["drafter", "-inf"])
    assert ("impossible-token", "token_ids", "group 1, hostile at 1") in findings


def test_only_a_request_with_a_hostile_target_may_end():
    scenario = HOSTILE["target", "NaN"]
    row = [request.hostile_at for request in toy_requests(scenario)].index(1)
    assert found(EndsRequests([row]), scenario) == set()
    assert found(EndsRequests([0]), scenario) == {("malformed-round", "token_ids", "group 0")}
    assert found(EndsRequests([row]), HOSTILE["drafter", "NaN"])


def test_the_quick_profile_plays_neither_other_pairs_nor_minor_variants():
    capabilities = SamplingCapabilities(variants=("a",), minor_variants=("b",))
    quick, ci = (planned_sampling(capabilities, strength, 0) for strength in (1, 2))
    assert {(s.variant, s.pair, s.hostile) for s in quick} == {
        (v, "close", None) for v in ("", "a")
    }
    assert {s.variant for s in ci if s.hostile} == {"", "a", "b"}


@pytest.mark.parametrize("after", [(), (-1,), (10,)])
def test_a_hostile_row_out_of_reach_is_refused(after):
    with pytest.raises(ValueError, match="after 0 to 9 tokens"):
        replace(SamplingScenario((Params(),)), hostile=HostileRow("target", "NaN", after))
