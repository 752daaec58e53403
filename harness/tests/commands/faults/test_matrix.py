"""`mtpcheck faults`, with one fault that the selected check catches and one that it misses."""

import json

import pytest


@pytest.fixture(scope="module")
def done(checked):
    names = "sink-builder-writes-seq-lens,no-rollback"
    return checked("faults", "--only", names, "--checks", "metadata", "--profile", "quick")


def test_a_fault_that_no_selected_check_catches_fails_the_command(done):
    assert done.returncode == 1
    assert [finding.subject for finding in done.run.errors] == ["no-rollback"]


def test_the_result_file_says_which_checks_caught_each_fault(done):
    stored = json.loads((done.out / "result.json").read_text())["faults"]
    assert {fault["name"]: fault["caught_by"] for fault in stored} == {
        "no-rollback": [],
        "sink-builder-writes-seq-lens": ["metadata"],
    }


def test_the_usual_test_runs_on_a_fault_too(done):
    assert done.run.faults[0].caught_by_usual_test
