"""`mtpcheck compare` tells noise from bugs on the reference engine and faulty copies of it."""

import json

import pytest

from mtpcheck._internal.commands.faults.definitions import load_faults
from mtpcheck_testkit.scratch import ONE_IN_A_HUNDRED

QUICK = ("--profile", "quick")
SPEC_OFF = ("--left-arg", "num_speculative_tokens=0")


def notes(done):
    return {note.label: note.text for note in done.run.checks[0].notes}


@pytest.fixture(scope="module")
def against_bfloat16(checked):
    options = ("--left-arg", "dtype=bfloat16", "--num-prompts", "48", *QUICK)
    return checked("compare", "reference", "reference", *options)


def test_16_bit_noise_raises_no_alarm(against_bfloat16):
    assert against_bfloat16.returncode == 0


def test_every_position_is_compared_although_tokens_diverge(against_bfloat16):
    assert not notes(against_bfloat16)["tokens"].startswith("0 ")
    assert against_bfloat16.run.checks[0].cases == 48 * 32


@pytest.fixture(scope="module")
def rare_wrong_token(checked, edited):
    """The finding, and its replay file, for a 16-bit engine that gets 1 token in 100 wrong."""
    faulty = edited(ONE_IN_A_HUNDRED)
    done = checked("compare", faulty, "reference", "--left-arg", "dtype=bfloat16", *QUICK)
    (finding,) = [f for f in done.run.errors if f.rule == "not-the-best"]
    return finding, done.out / finding.replay


def test_one_wrong_token_in_a_hundred_stands_out_from_16_bit_noise(rare_wrong_token):
    finding, _ = rare_wrong_token
    assert finding.picture.divergence.margin > finding.picture.divergence.tolerance


def test_a_finding_replays_on_the_faulty_engine_only(rare_wrong_token, mtpcheck):
    _, replay_file = rare_wrong_token
    assert mtpcheck("replay", replay_file).returncode == 1
    assert mtpcheck("replay", replay_file, "reference").returncode == 0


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


def test_after_a_crash_every_position_is_compared_with_fewer_features(checked, edited):
    (fault,) = load_faults(["recovery-call-lacks-argument"])
    done = checked("compare", edited(*fault.edits), "reference", "--profile", "quick")
    assert [finding.rule for finding in done.run.findings] == ["crash"]
    assert done.run.checks[0].cases == 12 * 32
    assert "after a crash" in notes(done)


def test_an_engine_whose_drafter_always_crashes_is_compared_without_it(checked, edited):
    crash = ("engine/_drafter.py", "self.builder.build(common)", "self.builder.build()")
    done = checked("compare", edited(crash), "reference", "--profile", "quick")
    assert [finding.rule for finding in done.run.findings] == ["crash"]
    assert done.run.checks[0].cases == 12 * 32
    assert "drafts were not compared" in done.run.checks[0].reason


def test_speculation_changes_nothing_on_the_users_prompts(checked, tmp_path, tiny_model):
    prompts = tmp_path / "prompts.jsonl"
    prompts.write_text(json.dumps({"prompt": "t5 t17 t3"}) + "\n[9, 8]\n")
    given = ("--model", tiny_model, "--prompts", prompts, "--max-tokens", "8")
    done = checked("compare", "reference", "reference", *SPEC_OFF, *QUICK, *given)
    assert (done.returncode, done.run.checks[0].cases) == (0, 2 * 8)
