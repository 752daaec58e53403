"""A check's result, when some of its searches were cut short."""

import pytest

from mtpcheck._internal.commands.budget import OUT_OF_TIME
from mtpcheck._internal.commands.nightly.attempts import Attempt, Attempts
from mtpcheck._internal.results.model import TIME_BUDGET, CheckResult, Finding, ModelResult, Note

DRAWS_CUT = (Note(TIME_BUDGET, "it ended the search"),)


def attempt(profile, verdict, reason=None, cases=30, bugs=(), **fields):
    findings = tuple(
        (Finding("decoding", "crash", "error", bug, subject=bug), f"{bug} in {profile}")
        for bug in bugs
    )
    return Attempt(profile, CheckResult("decoding", verdict, reason, cases, **fields), findings)


def joined(*searches):
    attempts = Attempts()
    for search in searches:
        attempts.add(search)
    result = attempts.result("nightly")
    return result, next(
        (note.text for note in result.check.notes if note.label == TIME_BUDGET), None
    )


@pytest.mark.parametrize(
    "deeper",
    [
        attempt("ci", "not-run", OUT_OF_TIME, 7),
        attempt("ci", "inconclusive", "no scenario reached x", 7, notes=DRAWS_CUT),
        attempt("ci", "pass", None, 7, notes=DRAWS_CUT),
    ],
)
def test_a_search_that_was_cut_short_takes_no_verdict_away(deeper):
    result, cut = joined(attempt("quick", "pass"), deeper)
    assert (result.profile, result.check.verdict, result.check.reason) == ("quick", "pass", None)
    assert cut == "the profile quick ended, and ci was cut short after 7 cases"


def test_what_it_found_fails_the_check():
    result, _ = joined(attempt("quick", "pass"), attempt("ci", "fail", OUT_OF_TIME, bugs="a"))
    ((finding, replay),) = result.findings
    assert (result.check.verdict, replay, finding.notes[-1].label) == (
        "fail",
        "a in ci",
        TIME_BUDGET,
    )


def test_earlier_findings_keep_their_own_replay_files():
    deeper = attempt("ci", "fail", OUT_OF_TIME, bugs="bc")
    result, _ = joined(attempt("quick", "fail", bugs="ab"), deeper)
    assert [replay for _, replay in result.findings] == ["a in quick", "b in quick", "c in ci"]


def test_a_second_try_that_got_less_far_still_adds_its_findings():
    first = attempt("quick", "pass", cases=90, notes=DRAWS_CUT)
    result, _ = joined(first, attempt("quick", "fail", OUT_OF_TIME, 50, bugs="a"))
    assert (result.check.verdict, result.check.cases, len(result.findings)) == ("fail", 90, 1)


def test_a_model_that_was_left_out_keeps_its_earlier_verdict():
    ci = attempt("ci", "pass", models=(ModelResult("a", "pass"),))
    left_out = tuple(ModelResult(name, "not-run", OUT_OF_TIME) for name in "ab")
    result, cut = joined(ci, attempt("nightly", "pass", models=left_out))
    assert [model.verdict for model in result.check.models] == ["pass", "not-run"]
    assert "nightly played its plan on the default model" in cut


def test_a_model_that_fails_before_its_time_runs_out_has_failed():
    ci = attempt("ci", "pass", models=(ModelResult("a", "pass"),))
    cut = attempt("nightly", "fail", bugs=["new"], models=(ModelResult("a", "fail", OUT_OF_TIME),))
    result, _ = joined(ci, cut)
    assert [model.verdict for model in result.check.models] == ["fail"]


def test_the_models_that_a_stopped_search_left_out_are_listed():
    left_out = tuple(ModelResult(name, "not-run", OUT_OF_TIME) for name in ("default", "a"))
    result, _ = joined(
        attempt("quick", "pass"), attempt("ci", "not-run", OUT_OF_TIME, models=left_out)
    )
    assert [model.verdict for model in result.check.models] == ["pass", "not-run"]


def test_a_deeper_search_that_ends_without_a_verdict_is_not_hidden_by_an_earlier_pass():
    result, cut = joined(attempt("quick", "pass"), attempt("nightly", "not-run", "refused"))
    assert (result.check.verdict, result.check.reason, cut) == ("not-run", "refused", None)


def test_a_profile_that_never_began_is_said():
    _, cut = joined(attempt("quick", "pass"))
    assert cut == "the profile quick ended, and no deeper search began"
