"""New, known and fixed findings, from run to run."""

from dataclasses import replace

import pytest

from mtpcheck._internal.results.changes import changes
from mtpcheck._internal.results.model import CheckResult, Finding, Note, Run

BUG = Finding("batch", "wrong-owner", "error", "A has B's value", "a.py", 10, subject="bias")
OTHER = replace(BUG, subject="seeds")


def night(*findings, verdict=None, reason=None, **facts):
    verdict = verdict or ("fail" if findings else "pass")
    return Run([CheckResult("batch", verdict, reason)], list(findings), **facts)


def test_findings_are_new_known_or_fixed():
    moved, third = replace(BUG, line=99, message="C has D's value"), replace(BUG, path="b.py")
    split = changes(night(moved, third), [night(BUG, OTHER)])
    assert (split.new, split.known, split.fixed) == ([third], [moved], [OTHER])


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
def test_a_run_that_did_not_look_has_fixed_nothing(run):
    run.profile = run.profile or "ci"
    split = changes(run, [night(BUG, profile="ci")])
    assert (split.fixed, split.unchecked) == ([], [BUG])


def test_a_finding_stays_known_across_a_night_without_its_check():
    earlier = [night(BUG, started="first"), night(verdict="not-run", reason="no engine")]
    split = changes(night(BUG), earlier)
    assert (split.known, list(split.since.values())) == ([BUG], ["first"])
    assert changes(night(), earlier).fixed == [BUG]


def test_a_later_crash_may_hide_a_finding_and_an_earlier_one_did_not():
    crash = replace(OTHER, rule="crash")
    assert changes(night(crash), [night(BUG), night(crash)]).unchecked == [BUG]
    assert changes(night(crash), [night(BUG, crash)]).fixed == [BUG]


def test_a_new_symptom_of_decoding_may_hide_an_old_one():
    old, new = (replace(finding, check="decoding") for finding in (BUG, OTHER))
    first, second = (Run([CheckResult("decoding", "fail")], [each]) for each in (old, new))
    assert changes(second, [first]).unchecked == [old]


def test_a_finding_that_comes_back_or_becomes_an_error_is_new():
    assert changes(night(BUG), [night(BUG), night()]).new == [BUG]
    assert changes(night(BUG), [night(replace(BUG, severity="warning"))]).new == [BUG]


def test_a_finding_of_the_baseline_is_known_without_an_earlier_run():
    listed = replace(BUG, severity="warning", notes=(Note("known", "upstream knows"),))
    assert changes(night(listed, OTHER), []).known == [listed]
