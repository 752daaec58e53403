"""The bugs that mtpcheck was made for are found and replayed in the reference engine."""

import pytest

from mtpcheck._internal.commands.faults.definitions import load_faults

#: For each fault, the rule that a source check reports and the rule that a law reports.
CASES = {
    "recovery-call-lacks-argument": {"calls": "missing-argument", "batch": "crash"},
    "draft-logits-call-lacks-argument": {"calls": "missing-argument", "decoding": "crash"},
    "sink-builder-rebinds-block-table": {"aliasing": "shared-rebind", "metadata": "shared-rebind"},
    "sink-builder-writes-seq-lens": {"aliasing": "shared-write", "metadata": "shared-write"},
    "base-constructor-runs-late": {"init": "reset-by-base", "metadata": "wiped-members"},
}
CRASHES = [name for name, rules in CASES.items() if "crash" in rules.values()]

# One worker runs all these tests, so that each fault is checked only once.
pytestmark = pytest.mark.xdist_group("founding-bugs")


@pytest.fixture(scope="module", params=CASES)
def done(request, checked, edited):
    """A run of a source check and a law on the reference engine with one fault."""
    (fault,) = load_faults([request.param])
    rules = CASES[fault.name]
    done = checked("run", edited(*fault.edits), "--checks", ",".join(rules), "--profile", "quick")
    done.expected_rules = rules
    return done


def test_both_checks_report_the_expected_rule(done):
    assert done.returncode == 1
    assert {finding.check: finding.rule for finding in done.run.errors} == done.expected_rules


def test_the_source_check_and_the_law_point_at_the_same_line(done):
    from_source, from_law = done.run.errors
    assert (from_source.path, from_source.line) == (from_law.path, from_law.line)


def test_the_scenario_is_shrunk_to_at_most_four_steps(done):
    _, from_law = done.run.errors
    assert len(from_law.steps) <= 4


@pytest.mark.parametrize("done", CRASHES, indirect=True)
def test_a_crash_that_confirms_a_source_finding_is_shown_as_one_bug(done):
    _, from_law = done.run.errors
    assert done.stdout.count("error[") == 1
    assert f"confirmed    by {from_law.check}: " in done.stdout


def test_the_replay_fails_on_the_faulty_engine_and_passes_on_the_sound_one(done, mtpcheck):
    _, from_law = done.run.errors
    replay = done.out / from_law.replay
    assert mtpcheck("replay", replay).returncode == 1
    assert mtpcheck("replay", replay, "reference").returncode == 0
