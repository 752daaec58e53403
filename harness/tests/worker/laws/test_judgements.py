"""One scenario's judgement has every independent finding, and counts what it judged."""

from dataclasses import replace

import pytest

from mtpcheck._internal.commands.faults.definitions import Edit, load_faults
from mtpcheck._internal.commands.faults.trial import open_injector
from mtpcheck._internal.results.judgement import Count
from mtpcheck._internal.results.outputs import RequestStep, Slots, Step
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.scenarios.metadata import MetadataScenario, Span
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.scenarios.sampling import SamplingScenario
from mtpcheck._internal.search.judge import Judge
from mtpcheck._internal.worker.laws.decoding.slots import shared_slots

pytestmark = pytest.mark.xdist_group("judgements")

PLAIN = Request((5, 6, 7), 12)
SEEDED = Request((8, 9), 12, Params(temperature=1.0, seed=3))
STEP = "        plan = self._scheduler.schedule()\n"
ADJUSTED = "    adjusted = adjust_logits(logits, positions, batch, shape)\n"


def before(file, line, code):
    return Edit(file, line, code + line)


def wrong_token_at(position):
    """In a batch of several rows, the first row cannot have its best token at this position."""
    return Edit(
        "engine/_verifier.py",
        ADJUSTED,
        f"{ADJUSTED}    adjusted = adjusted.clone()\n"
        f"    at = (positions[0] == {position})[:, None] & (n > 1)\n"
        "    adjusted[0] -= 99 * (at & (adjusted[0] >= adjusted[0].topk(40).values[:, -1:]))\n",
    )


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    """Judges a scenario on the reference engine with some edits and catalogue faults."""
    with open_injector(tmp_path_factory.mktemp("judge") / "log") as injector:

        def run(scenario, *faults, law="decoding", **options):
            edits = [fault for fault in faults if isinstance(fault, Edit)]
            for name in (fault for fault in faults if isinstance(fault, str)):
                edits += load_faults([name])[0].edits
            with injector.injected(edits):
                return Judge(injector.pool, law, **options).judge(scenario)

        yield run


def scenario(*requests, **settings):
    return DecodingScenario(Settings(**{"drafts": 2, **settings}), requests)


def found(judgement):
    return [(finding.rule, finding.request) for finding in judgement.findings]


def test_every_token_and_draft_of_a_sound_engine_is_judged(judge):
    penalised = replace(PLAIN, params=Params(repetition_penalty=1.8))
    judgement = judge(scenario(PLAIN, SEEDED, penalised, drafts=3))
    assert (judgement.findings, judgement.cut_short) == ([], False)
    assert judgement.counts["tokens"] == Count(36)
    assert judgement.counts["drafts"].judged > 20
    assert not judgement.counts["drafts"].skipped


def test_drafts_are_judged_although_acceptance_is_wrong(judge):
    others = (Request((token, 9), 24) for token in range(10, 16))
    both = scenario(replace(PLAIN, accept=(2,)), *others, mtp_layers=2)
    known = judge(both, "last-draft-never-accepted")
    new = judge(both, "last-draft-never-accepted", "always-first-mtp-layer")
    assert {rule for rule, _ in found(known)} == {"wrong-acceptance"}
    rules_by_request = [{rule for rule, at in found(new) if at == name} for name in both.named()]
    assert {"wrong-acceptance", "wrong-draft"} in rules_by_request
    assert not known.cut_short
    assert new.cut_short  # A wrong draft hides the later drafts of its request.


def test_a_wrong_token_hides_only_what_follows_it_in_its_own_request(judge):
    with_logprobs = replace(PLAIN, params=Params(logprobs=1), accept=(2,))
    requests = scenario(with_logprobs, replace(PLAIN, abort_after=2), PLAIN)
    alone = judge(requests, wrong_token_at(9))
    assert [(f.rule, f.request, f.index) for f in alone.findings] == [("wrong-token", "A", 6)]
    assert alone.cut_short
    more = judge(requests, wrong_token_at(9), "logprobs-of-first-position", "abort-leaks-blocks")
    assert found(more) == [("wrong-token", "A"), ("wrong-logprob", "A"), ("leaked-blocks", None)]
    assert more.findings[1].index < 6


def test_a_request_with_a_finding_is_not_counted(judge):
    assert judge(scenario(PLAIN, PLAIN), wrong_token_at(4)).counts["tokens"] == Count(12)


def test_the_steps_before_a_crash_are_judged(judge):
    crash = before("_llm.py", STEP, "        assert len(self._scheduler.requests) < 2\n")
    requests = scenario(replace(PLAIN, accept=(2,)), replace(PLAIN, arrival=3))
    assert found(judge(requests, crash)) == [("crash", None)]
    judgement = judge(requests, crash, "last-draft-never-accepted")
    assert found(judgement) == [("crash", None), ("wrong-acceptance", "A")]
    assert judgement.cut_short
    assert not judgement.counts


def test_a_request_that_crashes_alone_does_not_blind_the_others(judge):
    crash = before("engine/_verifier.py", ADJUSTED, "    assert not shape.features.random\n")
    judgement = judge(
        scenario(SEEDED, replace(PLAIN, accept=(2,))), crash, "last-draft-never-accepted"
    )
    assert found(judgement) == [("crash", "A"), ("wrong-acceptance", "B")]
    alone, in_the_batch = judgement.findings
    assert (alone.trace, in_the_batch.trace.steps) == (None, judgement.trace.steps)
    assert "while request A ran alone" in alone.notes[-1].text


def test_a_wrong_draw_that_needs_one_seed_is_not_taken_for_rounding(judge):
    only_seed_3 = before(
        "_llm.py",
        STEP,
        "        requests = list(self._scheduler.requests.values())\n"
        "        if len(requests) > 1 and requests[0].params.seed == 3:\n"
        "            self._runner.batch.temperature[0] = 50\n",
    )
    assert found(judge(scenario(SEEDED, PLAIN), only_seed_3))[0] == ("wrong-token", "A")


def test_a_shared_slot_names_its_writer_and_when_both_requests_were_damaged():
    first = Step([RequestStep("A", [], 0, [1, 2], []), RequestStep("B", [], 0, [3], [])])
    clash = Step([], [Slots(written={"A": [7, 8], "B": [9]}, held={"A": [1], "B": [7, 8]})])
    (shared,) = shared_slots([first, clash, clash])
    assert (shared.finding.request, shared.finding.index) == ("A", 2)
    assert shared.damaged_from == {"A": 2, "B": 1}


def test_a_request_that_runs_on_after_its_abort_is_reported(judge):
    ignored = Edit("_llm.py", "        if request is None:\n", "        if True:\n")
    judgement = judge(scenario(replace(PLAIN, abort_after=1, accept=(0,))), ignored)
    assert found(judgement) == [("wrong-end", "A")]


def test_a_malformed_round_does_not_hide_a_bias_under_other_parameters(judge):
    verdict = "    return Verdict(SamplerOutput(tokens, logprobs)"
    holes = before("engine/_verifier.py", verdict, "    tokens[0] = -2 * (tokens[0] != -1) - 1\n")
    mixed = SamplingScenario((Params(), Params(temperature=1.0)), drafts=2, rounds=24, model=0)
    judgement = judge(mixed, holes, "resample-from-target", law="sampling")
    assert found(judgement) == [("malformed-round", "group 0"), ("biased", "group 1")]


def test_a_constructor_that_crashes_does_not_hide_a_shared_write(judge):
    parent = "        super().__init__(config, group, index, weights)\n"
    crash = before(
        "layers/_attention.py", parent, "        assert index or group is config.layers[0].group\n"
    )
    step = MetadataScenario(("static-sink", "full"), 1, (Span(3, 2),))
    judgement = judge(step, crash, "sink-builder-writes-seq-lens", law="metadata")
    assert [rule for rule, _ in found(judgement)] == ["crash", "shared-write"]


def test_metadata_that_differs_in_every_build_is_counted_as_skipped(judge):
    line = "block_table=torch.cat([sink_table, common.block_table], dim=1),"
    noise = Edit("layers/_metadata.py", line, f"{line[:-1]} + torch.randint(10**9, ()),")
    step = MetadataScenario(("static-sink",), 0, (Span(3, 2),))
    judgement = judge(step, noise, law="metadata")
    assert not judgement.findings
    assert sum(judgement.counts["fields"].skipped.values()) == 1


def test_a_wrong_draft_says_that_it_hides_the_later_ones(judge):
    judgement = judge(scenario(PLAIN), "drafter-gets-unnormed-state")
    assert [finding.rule for finding in judgement.findings] == ["wrong-draft"]
    assert judgement.cut_short


def test_a_finding_keeps_the_steps_and_names_the_one_that_went_wrong(judge):
    played = scenario(PLAIN, replace(PLAIN, prompt=(9, 8, 7, 6), arrival=1))
    (finding,) = judge(played, wrong_token_at(8)).findings
    sound = judge(played, trace=True).trace
    assert judge(played).trace is None
    assert [step.added for step in sound.steps[:2]] == [("A",), ("B",)]
    assert sum(len(own.new_tokens) for _, own in sound.of_request("A")) == 12
    assert finding.trace.wrong_step == finding.trace.first_difference(sound) > 0
    assert sound.first_difference(sound) is None


def test_the_steps_show_a_preemption(judge):
    requests = [Request(tuple(range(n, n + 6)), 16) for n in (1, 9, 20)]
    judgement = judge(scenario(*requests, preemption=True, block_size=4), trace=True)
    name = next(name for step in judgement.trace.steps for name in step.preempted)
    resumed = next(own for _, own in judgement.trace.of_request(name) if own.resumed)
    assert len(resumed.slots[0]) == 6 + resumed.start - 1  # all but its last token
    roomy = judge(scenario(*requests, block_size=4, chunk=4), trace=True).trace
    assert not any(own.resumed for step in roomy.steps for own in step.requests)
