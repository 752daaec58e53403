"""New, known and fixed findings, from run to run."""

from dataclasses import replace

import pytest

from mtpcheck._internal.results.baseline import as_known
from mtpcheck._internal.results.changes import REPLAYED, changes_since
from mtpcheck._internal.results.model import (
    BLOCKED,
    CheckResult,
    Finding,
    Gate,
    ModelResult,
    Note,
    Run,
)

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
        night(seed=1),
        Run([CheckResult("batch", "pass", notes=(Note(BLOCKED, "reorder: a known crash"),))]),
        Run([CheckResult("calls", "pass")], profile="ci"),
        Run([CheckResult("batch", "pass", notes=(Note("not read", "", "a.py"),))], profile="ci"),
    ],
)
def test_a_finding_is_not_fixed_by_a_run_that_could_not_have_found_it(run):
    run.profile = run.profile or "ci"
    changes = changes_since(run, [night(BUG, profile="ci")])
    assert (changes.fixed, changes.unchecked) == ([], [BUG])


@pytest.mark.parametrize(("verdict", "is_fixed"), [("pass", True), ("not-run", False), ("", False)])
def test_a_finding_of_an_extra_model_is_fixed_only_if_that_model_ran(verdict, is_fixed):
    bug = replace(BUG, models=("tiny:A",))
    models = (ModelResult("tiny:A", verdict),) if verdict else ()
    changes = changes_since(Run([CheckResult("batch", "pass", models=models)]), [night(bug)])
    assert (changes.fixed, changes.unchecked) == (([bug], []) if is_fixed else ([], [bug]))


@pytest.mark.parametrize(
    ("profile", "showing", "played", "is_fixed"),
    [
        ("scenarios", "a", "a", True),
        ("scenarios", "a", "b", False),
        ("scenarios", "", "a", False),
        ("scenarios", "", "ab", True),
        ("ci", "a", "", False),
        ("ci", "", "", True),
    ],
)
def test_a_finding_of_a_scenario_file_is_fixed_only_if_that_file_was_played(
    profile, showing, played, is_fixed
):
    def files(names):
        return tuple(Note("scenario", path=f"{name}.toml") for name in names)

    bug = replace(BUG, notes=files(showing))
    before = Run([CheckResult("batch", "fail", notes=files("ab"))], [bug], profile=profile)
    now = Run([CheckResult("batch", "pass", notes=files(played))], profile=profile)
    changes = changes_since(now, [before])
    assert (changes.fixed, changes.unchecked) == (([bug], []) if is_fixed else ([], [bug]))


def test_a_warning_that_is_now_hidden_is_not_fixed():
    old = Finding("calls", "rule", "warning", "m", "a.py")
    check = CheckResult("calls", "pass", notes=(Note("hidden warning", "rule", "a.py"),))
    assert changes_since(Run([check]), [Run([check], [old])]).unchecked == [old]


def test_another_seed_can_show_a_fix_if_the_failing_scenarios_were_played_again():
    run = Run([CheckResult("batch", "pass", notes=(Note(REPLAYED),))], seed=2)
    assert changes_since(run, [night(BUG, seed=1)]).fixed == [BUG]


def test_a_finding_that_the_gate_did_not_recheck_is_not_fixed():
    doubted = replace(BUG, notes=(Note("not rechecked", "its scenario was not played"),))
    changes = changes_since(night(gate=Gate(not_rechecked=(doubted,))), [night(BUG)])
    assert (changes.fixed, changes.unchecked) == ([], [doubted])
    assert list(changes.doubts.values()) == ["its scenario was not played"]


def test_a_finding_whose_scenario_passed_in_the_gate_is_fixed_beside_a_new_crash():
    changes = changes_since(night(CRASH, gate=Gate(fixed=(BUG,))), [night(BUG)])
    assert (changes.fixed, changes.unchecked) == ([BUG], [])


def test_what_is_worse_than_at_the_revision_is_new_though_an_earlier_push_had_it():
    assert changes_since(night(BUG, gate=Gate("main")), [night(BUG)]).new == [BUG]


@pytest.mark.parametrize(("before", "new"), [("warning", [BUG]), ("error", [])])
def test_an_error_that_was_excused_is_new_only_if_it_was_a_warning(before, new):
    excused = as_known(replace(BUG, severity=before), "reported")
    assert changes_since(night(BUG), [night(excused)]).new == new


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
