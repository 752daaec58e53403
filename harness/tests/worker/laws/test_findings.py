"""What the laws report about faulty engines: one small finding for each bug, or else not-run."""

import json

import pytest

from mtpcheck._internal.commands.faults.definitions import load_faults

BATCH = "engine/_batch.py"
SWAP = "        for field in vars(self).values():\n            if isinstance(field, Tensor):\n                field[a]"  # noqa: E501
QUICK = ("--profile", "quick")


def fault_edits(*names):
    return [edit for fault in load_faults(names) for edit in fault.edits]


@pytest.fixture(scope="module")
def findings_of_three_batch_bugs(checked, edited):
    root = edited(
        *fault_edits("logit-bias-not-swapped", "offsets-moved-as-rows", "ranks-not-recovered")
    )
    return checked("run", root, "--checks", "batch", *QUICK).run.findings


@pytest.mark.xdist_group("batch-findings")
def test_each_of_several_batch_bugs_gets_its_own_finding(findings_of_three_batch_bugs):
    assert sorted(finding.subject for finding in findings_of_three_batch_bugs) == [
        "logit_bias in swap",
        "logprobs.offsets",
        "logprobs.ranks",
    ]


@pytest.mark.xdist_group("batch-findings")
def test_batch_findings_are_shrunk_to_at_most_four_steps(findings_of_three_batch_bugs):
    assert all(len(finding.steps) <= 4 for finding in findings_of_three_batch_bugs)


def test_a_recovery_that_fails_to_invert_the_order_is_shown_with_three_requests(checked, edited):
    done = checked(
        "run", edited(*fault_edits("recovery-applies-permutation")), "--checks", "batch", *QUICK
    )
    for finding in done.run.findings:
        assert sum(step.startswith("add") for step in finding.steps) == 3
    assert "token_ids" in [finding.subject for finding in done.run.findings]


def test_an_unmoved_field_that_the_engine_never_writes_is_a_warning(checked, edited):
    root = edited(
        (BATCH, "        self.temperature = rows(", "        self.new = rows(torch.int64)\n        self.temperature = rows("),  # noqa: E501
        (BATCH, SWAP, SWAP.replace("vars(self).values()", "[v for v in vars(self).values() if v is not self.new]")),  # noqa: E501
        (BATCH, "isinstance(field, Tensor):\n                field[rows]", "isinstance(field, Tensor) and field is not self.new:\n                field[rows]"),  # noqa: E501
    )  # fmt: skip
    done = checked("run", root, "--checks", "batch", *QUICK)
    assert [(f.severity, f.subject) for f in done.run.findings] == [("warning", "new in swap")]
    assert done.returncode == 0


@pytest.fixture(scope="module")
def findings_of_two_decoding_bugs(checked, edited):
    root = edited(*fault_edits("abort-leaks-blocks", "stop-sequence-off-by-one"))
    return checked("run", root, "--checks", "decoding", *QUICK).run.findings


@pytest.mark.xdist_group("decoding-findings")
def test_decoding_bugs_are_told_apart_by_the_features_they_need(findings_of_two_decoding_bugs):
    assert sorted(finding.subject for finding in findings_of_two_decoding_bugs) == [
        "kv_blocks with abort",
        "token_ids with stop",
    ]


@pytest.mark.xdist_group("decoding-findings")
def test_decoding_findings_are_shrunk_to_one_request(findings_of_two_decoding_bugs):
    # The three steps start the engine, add the request, and run it to the end.
    assert all(len(finding.steps) == 3 for finding in findings_of_two_decoding_bugs)


def test_a_feature_that_the_engine_drops_is_not_covered(checked, edited):
    root = edited(("_llm.py", "async_scheduling=async_scheduling,", "async_scheduling=False,"))
    done = checked("run", root, "--checks", "decoding", *QUICK)
    assert done.returncode == 3
    assert "async_scheduling=1" in done.run.checks[0].reason


def test_an_engine_that_the_adapter_cannot_drive_is_not_run(checked, edited):
    root = edited((BATCH, "def mark_order(self)", "def fix_order(self)"))
    done = checked("run", root, "--checks", "batch", *QUICK)
    assert (done.returncode, done.run.findings) == (3, [])
    assert "mark_order" in done.run.checks[0].reason


@pytest.mark.parametrize("fixed", [False, True])
def test_a_baseline_entry_is_reported_whether_or_not_its_bug_is_fixed(
    checked, edited, tmp_path, fixed
):
    entry = {"check": "batch", "rule": "wrong-owner", "subject": "logit_bias in swap"}
    entry |= {"path": f"mtpref/{BATCH}", "reason": "a fix is under review"}
    baseline = tmp_path / "known.json"
    baseline.write_text(json.dumps({"schema": 1, "known": [entry]}))
    engine = "reference" if fixed else edited(*fault_edits("logit-bias-not-swapped"))
    done = checked("run", engine, "--checks", "batch", "--baseline", baseline, *QUICK)
    assert done.returncode == 0
    assert ("no longer occurs" if fixed else "a fix is under review") in done.stdout


def test_engine_arguments_that_no_scenario_fits_give_not_run_and_no_finding(checked):
    done = checked("run", "--checks", "decoding", "--engine-arg", "num_blocks=1", *QUICK)
    assert (done.returncode, done.run.findings) == (3, [])
    assert "can never fit" in done.run.checks[0].reason


def write_logprob_replay(folder, settings, engine_args):
    """Write a replay file for wrong logprobs in a request whose two drafts are always accepted."""
    request = {"prompt": [5, 6, 7], "max_tokens": 6, "params": {"logprobs": 1}, "accept": [2]}
    finding = {"check": "decoding", "rule": "wrong-logprob", "severity": "error", "message": ""}
    stored = {
        "schema": 1,
        "finding": finding | {"subject": "logprobs"},
        "scenario": {"settings": {"drafts": 2, **settings}, "requests": [request]},
        "found_on": {"engine": "reference", "args": engine_args},
    }
    file = folder / "replay.json"
    file.write_text(json.dumps(stored))
    return file


def test_a_replay_still_shows_its_finding_beside_another_bug(edited, mtpcheck, tmp_path):
    file = write_logprob_replay(tmp_path, settings={}, engine_args={})
    root = edited(*fault_edits("logprobs-of-first-position", "run-crosses-max-tokens"))
    assert mtpcheck("replay", file, root).returncode == 1


def test_a_replay_that_another_bug_ends_early_is_inconclusive(edited, mtpcheck, tmp_path):
    file = write_logprob_replay(tmp_path, settings={}, engine_args={})
    crash = ("models/_mtp.py", "return step % len(self.layers)", "return step % 0")
    root = edited(*fault_edits("logprobs-of-first-position"), crash)
    assert mtpcheck("replay", file, root).returncode == 3


def test_the_users_max_model_len_does_not_replace_that_of_a_replayed_scenario(mtpcheck, tmp_path):
    file = write_logprob_replay(tmp_path, {"max_len": 6}, engine_args={"max_model_len": 512})
    assert mtpcheck("replay", file).returncode == 0
