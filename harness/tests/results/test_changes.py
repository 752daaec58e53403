"""New, known and fixed findings, from run to run."""

from dataclasses import replace

import pytest

from mtpcheck._internal.results.changes import changes_since
from mtpcheck._internal.results.model import CheckResult, Finding, Note, Run

BUG = Finding("batch", "wrong-owner", "error", "A has B's value", "a.py", 10, subject="bias")
OTHER = replace(BUG, subject="seeds")
CRASH = replace(OTHER, rule="crash")


def night(*findings, verdict=None, reason=None, **fields):
    verdict = verdict or ("fail" if findings else "pass")
    return Run([CheckResult("batch", verdict, reason)], list(findings), **fields)


def test_findings_are_new_known_or_fixed():
    moved, third = replace(BUG, line=99, message="C has D's value"), replace(BUG, path="b.py")
    changes = changes_since(night(moved, third), [night(BUG, OTHER)])
    assert (changes.new, changes.known, changes.fixed) == ([third], [moved], [OTHER])


@pytest.mark.parametrize(
    "run",
    [
        night(verdict="not-run", reason="it does not import"),
        night(verdict="inconclusive", reason="3 cases"),
        night(OTHER, reason="the run was stopped"),
        night(profile="quick"),
        Run([CheckResult("calls", "pass")], profile="ci"),
        Run([CheckResult("batch", "pass", notes=(Note("not read", "", "a.py"),))], profile="ci"),
    ],
)
def test_a_finding_is_not_fixed_by_a_run_that_could_not_have_found_it(run):
    run.profile = run.profile or "ci"
    changes = changes_since(run, [night(BUG, profile="ci")])
    assert (changes.fixed, changes.unchecked) == ([], [BUG])


def test_a_finding_stays_known_across_a_night_without_its_check():
    earlier = [night(BUG, started="first"), night(verdict="not-run", reason="no engine")]
    changes = changes_since(night(BUG), earlier)
    assert (changes.known, list(changes.first_seen.values())) == ([BUG], ["first"])


def test_a_finding_can_be_fixed_after_a_night_without_its_check():
    earlier = [night(BUG), night(verdict="not-run", reason="no engine")]
    assert changes_since(night(), earlier).fixed == [BUG]


def test_a_finding_that_disappears_when_a_crash_appears_may_be_masked():
    assert changes_since(night(CRASH), [night(BUG), night(CRASH)]).unchecked == [BUG]


def test_a_crash_that_occurred_together_with_a_finding_does_not_mask_it():
    assert changes_since(night(CRASH), [night(BUG, CRASH)]).fixed == [BUG]


def test_a_new_symptom_of_decoding_may_mask_an_old_one():
    old, new = (replace(finding, check="decoding") for finding in (BUG, OTHER))
    first, second = (Run([CheckResult("decoding", "fail")], [bug]) for bug in (old, new))
    assert changes_since(second, [first]).unchecked == [old]


def test_a_finding_that_comes_back_after_a_fix_is_new():
    assert changes_since(night(BUG), [night(BUG), night()]).new == [BUG]


def test_a_warning_that_becomes_an_error_is_new():
    assert changes_since(night(BUG), [night(replace(BUG, severity="warning"))]).new == [BUG]


def test_a_finding_of_the_baseline_is_known_without_an_earlier_run():
    listed = replace(BUG, severity="warning", notes=(Note("known", "upstream knows"),))
    assert changes_since(night(listed, OTHER), []).known == [listed]
