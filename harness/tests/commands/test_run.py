"""A run's result does not depend on its number of jobs."""

from dataclasses import replace

import pytest

from mtpcheck._internal.commands.faults.definitions import load_faults
from mtpcheck._internal.install.scheduler import usable_cores
from mtpcheck._internal.results.replay import load_replay

pytestmark = pytest.mark.xdist_group("jobs")

FAULTS = ("logit-bias-not-swapped", "always-first-mtp-layer", "no-rollback")


@pytest.fixture(scope="module")
def runs(checked, edited):
    """A run with one job and one with two, on an engine with bugs that must be shrunk."""
    if usable_cores() < 2:
        pytest.skip("not run: two jobs need two cores")
    root = edited(*(edit for fault in load_faults(FAULTS) for edit in fault.edits))
    checks = ("--checks", "calls,batch,metadata,decoding,compare", "--profile", "quick")
    return [checked("run", root, *checks, "--jobs", jobs) for jobs in (1, 2)]


def test_the_verdicts_and_their_notes_are_the_same(runs):
    one, two = ([replace(check, seconds=0) for check in done.run.checks] for done in runs)
    assert one == two


def test_the_findings_are_the_same_and_in_the_same_order(runs):
    one, two = (done.run.findings for done in runs)
    assert {"batch", "decoding"} <= {finding.check for finding in one}
    assert one == two


def test_the_replay_files_are_the_same(runs):
    one, two = ([load_replay(done.out / f.replay) for f in done.run.findings] for done in runs)
    assert one == two


def test_the_unreached_lines_are_the_same(runs):
    one, two = (done.run.unreached for done in runs)
    assert any(file.lines for file in one)
    assert one == two


def test_a_replay_sees_what_two_jobs_saw(runs, mtpcheck):
    done = runs[1]
    finding = next(finding for finding in done.run.findings if finding.check == "decoding")
    assert mtpcheck("replay", done.out / finding.replay).returncode == 1


@pytest.mark.parametrize("jobs", ["0", "-1", "1.5", "many", ""])
def test_a_number_of_jobs_that_is_none_is_refused(mtpcheck, jobs):
    done = mtpcheck("run", f"--jobs={jobs}")
    assert done.returncode == 2
    assert f"{jobs!r} is not a number of jobs" in done.stderr
