"""What a failing law reports: one finding a bug, small, and honest about what it knows."""

import json

import pytest

from mtpcheck._internal.commands.faults.definitions import load_faults

BATCH = "engine/_batch.py"
SWAP = "        for field in vars(self).values():\n            if isinstance(field, Tensor):\n                field[a]"  # noqa: E501
QUICK = ("--profile", "quick")


def edits(*names):
    return [edit for fault in load_faults(names) for edit in fault.edits]


def test_batch_bugs_do_not_hide_each_other(checked, edited):
    root = edited(*edits("logit-bias-not-swapped", "offsets-moved-as-rows", "ranks-not-recovered"))
    done = checked("run", root, "--checks", "batch", *QUICK)
    assert sorted(finding.subject for finding in done.run.findings) == [
        "logit_bias in swap",
        "logprobs.offsets",
        "logprobs.ranks",
    ]
    assert all(len(finding.steps) <= 4 for finding in done.run.findings)


def test_a_recovery_that_undoes_only_swaps_needs_three_requests(checked, edited):
    done = checked(
        "run", edited(*edits("recovery-applies-permutation")), "--checks", "batch", *QUICK
    )
    for finding in done.run.findings:
        assert sum(step.startswith("add") for step in finding.steps) == 3
    assert "token_ids" in [finding.subject for finding in done.run.findings]


def test_a_new_field_is_checked_and_is_a_warning_until_the_engine_writes_it(checked, edited):
    root = edited(
        (BATCH, "        self.temperature = rows(", "        self.new = rows(torch.int64)\n        self.temperature = rows("),  # noqa: E501
        (BATCH, SWAP, SWAP.replace("vars(self).values()", "[v for v in vars(self).values() if v is not self.new]")),  # noqa: E501
        (BATCH, "isinstance(field, Tensor):\n                field[rows]", "isinstance(field, Tensor) and field is not self.new:\n                field[rows]"),  # noqa: E501
    )  # fmt: skip
    done = checked("run", root, "--checks", "batch", *QUICK)
    assert [(f.severity, f.subject) for f in done.run.findings] == [("warning", "new in swap")]
    assert done.returncode == 0


def test_decoding_bugs_are_told_apart_by_the_features_they_need(checked, edited):
    root = edited(*edits("abort-leaks-blocks", "stop-sequence-off-by-one"))
    done = checked("run", root, "--checks", "decoding", *QUICK)
    assert sorted(finding.subject for finding in done.run.findings) == [
        "kv_blocks with abort",
        "token_ids with stop",
    ]
    assert all(len(finding.steps) == 3 for finding in done.run.findings)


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


@pytest.mark.parametrize("mended", [False, True])
def test_a_known_failure_stays_visible_until_it_is_gone(checked, edited, tmp_path, mended):
    entry = {"check": "batch", "rule": "wrong-owner", "subject": "logit_bias in swap"}
    entry |= {"path": f"mtpref/{BATCH}", "reason": "a fix is under review"}
    baseline = tmp_path / "known.json"
    baseline.write_text(json.dumps({"schema": 1, "known": [entry]}))
    engine = "reference" if mended else edited(*edits("logit-bias-not-swapped"))
    done = checked("run", engine, "--checks", "batch", "--baseline", baseline, *QUICK)
    assert done.returncode == 0
    assert ("no longer occurs" if mended else "a fix is under review") in done.stdout


def test_settings_that_no_scenario_fits_are_no_finding(checked):
    done = checked("run", "--checks", "decoding", "--engine-arg", "num_blocks=1", *QUICK)
    assert (done.returncode, done.run.findings) == (3, [])
    assert "can never fit" in done.run.checks[0].reason


def test_a_replay_that_another_bug_ends_early_is_not_gone(edited, mtpcheck, tmp_path):
    request = {"prompt": [5, 6, 7], "max_tokens": 6, "params": {"logprobs": 1}, "accept": [2]}
    finding = {"check": "decoding", "rule": "wrong-logprob", "severity": "error", "message": ""}
    stored = {
        "schema": 1,
        "finding": finding | {"subject": "logprobs"},
        "scenario": {"settings": {"drafts": 2}, "requests": [request]},
        "found_on": {"engine": "reference"},
    }
    (file := tmp_path / "replay.json").write_text(json.dumps(stored))
    both = edited(*edits("logprobs-of-first-position", "run-crosses-max-tokens"))
    assert mtpcheck("replay", file, both).returncode == 3
    # Nor does a length that the user gives take the place of the scenario's.
    stored["scenario"]["settings"]["max_len"] = 6
    stored["found_on"]["args"] = {"max_model_len": 512}
    file.write_text(json.dumps(stored))
    assert mtpcheck("replay", file).returncode == 0
