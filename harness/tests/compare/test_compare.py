"""`compare` tells noise from bugs, at every position."""

import json
from dataclasses import replace

import pytest

from mtpcheck._internal.commands.faults.definitions import load_faults
from mtpcheck._internal.compare.divergence import Difference, Pair, walk_drafts, walk_tokens
from mtpcheck._internal.compare.greedy import Tally
from mtpcheck._internal.compare.judge import judge
from mtpcheck._internal.compare.noise import Noise
from mtpcheck._internal.compare.side import Answer
from mtpcheck._internal.results.outputs import Logprob, Output, RequestStep
from mtpcheck_testkit.scratch import ONE_IN_A_HUNDRED

FLOAT32, BFLOAT16 = Noise(1e-6, 1e-3, 1e-3), Noise(0.03, 0.12, 0.5)
QUICK = ("--profile", "quick")
SPEC_OFF = ("--left-arg", "num_speculative_tokens=0")


def answer(token, margin, turns=(), others=(4, 5, 6)):
    tail = (-3.0, -4.0, -5.0)
    entries = [
        Logprob(7, -0.1, 1, (7, 8, 4, 5, 6), (-0.1, -2.0, *tail)),
        Logprob(token, -1.0, 1, (token, 3 - token, *others), (-1.0, -1.0 - margin, *tail)),
    ]
    return Answer(Output([7, token], "length", entries), list(turns))


def paired(first, second):
    return Pair((5,), first, second, max_tokens=2)


def rules(walk, noise=FLOAT32):
    tally = Tally(walk.differences, walk.positions, walk.drafts)
    return [finding.rule for finding in judge(tally, noise, ("a", "b")).findings]


def notes(done):
    return {note.label: note.text for note in done.run.checks[0].notes}


def test_tokens_may_part_at_a_near_tie_only():
    tie = walk_tokens(paired(answer(1, 1e-5), answer(2, 1e-5)))
    assert (rules(tie), tie.parted) == ([], 1)
    assert rules(walk_tokens(paired(answer(1, 0.5), answer(2, 0.5)))) == ["other-token"]


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"tokens": [7], "finish_reason": "stop"}, "other-length"),
        ({"tokens": [7, 1, 9]}, "other-length"),
        ({"logprobs": []}, "other-logprob"),
        ({"logprobs": [Logprob(7, -0.1, 1), Logprob(1, -1.0, 1)]}, "other-logprob"),
        ({"logprobs": answer(1, 0.5, others=(5, 4, 6)).output.logprobs}, "other-logprob"),
    ],
)
def test_what_is_missing_or_misplaced_is_no_pass(change, rule):
    sound = answer(1, 0.5)
    assert rules(walk_tokens(paired(sound, Answer(replace(sound.output, **change))))) == [rule]


def test_a_logprob_that_is_not_a_number_is_a_difference():
    pair = paired(answer(1, 0.5), answer(1, float("nan")))
    assert "other-logprob" in {d.rule for d in walk_tokens(pair).differences if d.size > 1}


@pytest.mark.parametrize(("lead", "expected"), [(1e-5, []), (0.5, ["other-draft"])])
def test_drafts_may_part_at_a_near_tie_only(lead, expected):
    sides = [answer(1, 0.5, [RequestStep("A", [], 0, [7], [draft])]) for draft in (4, 9)]
    walk = walk_tokens(pair := paired(*sides))
    walk_drafts(pair, walk, lambda tokens, drafts: lead)
    assert rules(walk) == expected


@pytest.mark.parametrize(
    ("sizes", "verdict"),
    [([0.1] * 300, "pass"), ([0.3] * 2, "pass"), ([0.3] * 20, "doubt"), ([2.0], "doubt"),
     ([2.0] * 10, "bug"), ([0.3] * 400, "bug")],
)  # fmt: skip
def test_in_16_bits_the_share_of_outliers_decides(sizes, verdict):
    pair = paired(answer(1, 0.5), answer(1, 0.5))
    some = [Difference("other-logprob", pair, 1, size, (0, size)) for size in sizes]
    judged = judge(Tally(some, positions=1000), BFLOAT16, ("a", "b"))
    assert ("bug" if judged.findings else "doubt" if judged.doubts else "pass") == verdict


def test_16_bits_raise_no_alarm_and_every_position_is_compared(checked):
    both = ("--left-arg", "dtype=bfloat16", "--num-prompts", "48", *QUICK)
    done = checked("compare", "reference", "reference", *both)
    assert (done.returncode, done.run.checks[0].cases) == (0, 48 * 32)
    assert not notes(done)["tokens"].startswith("0 ")


def test_one_token_in_a_hundred_does_and_replays(checked, edited, mtpcheck):
    faulty = edited(ONE_IN_A_HUNDRED)
    done = checked("compare", faulty, "reference", "--left-arg", "dtype=bfloat16", *QUICK)
    (finding,) = [f for f in done.run.errors if f.rule == "not-the-best"]
    assert finding.picture.divergence.margin > finding.picture.divergence.tolerance
    assert mtpcheck("replay", done.out / finding.replay).returncode == 1
    assert mtpcheck("replay", done.out / finding.replay, "reference").returncode == 0


@pytest.mark.parametrize(
    ("edit", "rule"),
    [
        (("models/_model.py", "logits.float()", "logits.float() * 1.01"), "other-logprob"),
        (("engine/_drafter.py", "seq_lens + step, ", "seq_lens + step - 1, "), "other-draft"),
        (("engine/_batch.py", "float(params.temperature)", "params.temperature / 2"), "biased"),
    ],
)
def test_a_fault_is_named_by_what_it_changes(checked, edited, edit, rule):
    done = checked("compare", "reference", edited(edit), "--profile", "quick")
    assert (done.returncode, [f.rule for f in done.run.findings]) == (1, [rule])


def test_a_crash_with_one_feature_hides_nothing_else(checked, edited):
    (fault,) = load_faults(["recovery-call-lacks-argument"])
    done = checked("compare", edited(*fault.edits), "reference", "--profile", "quick")
    assert [finding.rule for finding in done.run.findings] == ["crash"]
    assert done.run.checks[0].cases == 12 * 32
    assert "after a crash" in notes(done)


def test_speculation_changes_nothing_on_the_users_prompts(checked, tmp_path, tiny_model):
    prompts = tmp_path / "prompts.jsonl"
    prompts.write_text(json.dumps({"prompt": "t5 t17 t3"}) + "\n[9, 8]\n")
    given = ("--model", tiny_model, "--prompts", prompts, "--max-tokens", "8")
    done = checked("compare", "reference", "reference", *SPEC_OFF, *QUICK, *given)
    assert (done.returncode, done.run.checks[0].cases) == (0, 2 * 8)
