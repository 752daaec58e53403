"""Every fault of the catalogue is caught by each check that should catch it."""

import json

import pytest

from mtpcheck._internal.commands.faults.definitions import load_faults
from mtpcheck._internal.commands.faults.trial import open_bench

FAULTS = load_faults()


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    with open_bench(tmp_path_factory.mktemp("faults") / "worker.log") as opened:
        yield opened


def test_the_catalogue_spans_the_families():
    assert len({fault.name for fault in FAULTS}) == len(FAULTS) >= 50
    assert len({fault.family for fault in FAULTS}) == 11


def test_every_fault_applies_and_compiles(edited):
    for fault in FAULTS:
        path = edited(*fault.edits) / "mtpref" / fault.edits[0].file
        assert compile(path.read_text(), fault.name, "exec")


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_caught(fault, bench):
    with bench.injected(fault.edits):
        assert [check for check in fault.expected if not bench.attempt(check).finding] == []


def test_a_fault_that_no_selected_check_sees_fails_the_command(checked):
    names = "sink-builder-writes-seq-lens,no-rollback"
    done = checked("faults", "--only", names, "--checks", "metadata", "--profile", "quick")
    assert done.returncode == 1
    stored = json.loads((done.out / "result.json").read_text())["faults"]
    assert {fault["name"]: fault["caught_by"] for fault in stored} == {
        "no-rollback": [],
        "sink-builder-writes-seq-lens": ["metadata"],
    }
    assert [finding.subject for finding in done.run.errors] == ["no-rollback"]
    assert done.run.faults[0].caught_by_usual_test
