"""A run as text for a terminal."""

import io
from dataclasses import replace
from pathlib import Path

import pytest

from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.report.terminal import render_terminal
from mtpcheck._internal.results.model import CheckResult, FaultResult, Gate, ModelResult, Note, Run
from mtpcheck_testkit.stored_results import MARKUP, gated_run, run_full_of_markup, with_markup


def test_terminal_escape_sequences_are_printed_escaped():
    run = run_full_of_markup()
    run.faults.append(FaultResult(MARKUP, MARKUP, ()))
    text = render_terminal(run, Path("out"))
    assert "\x1b" not in text
    assert "\\x1b[2J" in text


@pytest.fixture
def lines():
    return render_terminal(gated_run(), Path("out")).splitlines()


def test_the_last_line_counts_known_findings_apart_and_names_the_gate(lines):
    assert lines[-1] == (
        "Failed: 1 new error, 1 new warning, 1 known error, 1 known warning, 1 check without a "
        "verdict, against main (1a2b3c4d5) and the baseline known.json."
    )


def test_each_known_finding_takes_one_line(lines):
    assert [line for line in lines if line.startswith(("known", "fixed", "not rechecked"))] == [
        "known error[decoding/crash] e/a.py:3  old crash (it fails at main too)",
        "known warning[calls/missing-argument] e/b.py:5  old doubt (reported)",
        "fixed[decoding/crash] e/a.py:3  mended bug",
        "not rechecked[decoding/crash] e/a.py:3  hidden bug (masked)",
    ]


def test_new_errors_come_first_then_new_warnings_and_then_what_is_known(lines):
    heads = [line.partition("[")[0] for line in lines if "] " in line and line[0] != " "]
    assert lines[0] == "error[decoding/wrong-draft] drafts"
    assert heads == ["error", "warning", "known error", "known warning", "fixed", "not rechecked"]


@pytest.mark.parametrize(
    ("red", "verbose", "listed"), [(True, False, 0), (True, True, 21), (False, False, 21)]
)
def test_many_known_findings_are_only_counted_beside_a_new_one(red, verbose, listed):
    run = gated_run(red)
    run.findings += [replace(run.findings[0], line=n, subject=str(n)) for n in range(10, 30)]
    text = render_terminal(run, Path("out"), verbose=verbose)
    assert text.count("known error[") == listed
    assert ("22 known findings are still there" in text) == (not listed)


@pytest.mark.parametrize("verbose", [False, True])
def test_the_stand_ins_and_the_notes_of_checks_are_printed_only_if_verbose(verbose):
    text = render_terminal(gated_run(), Path("out"), verbose=verbose)
    assert "with 2 stand-ins" in text
    assert ("stand-in     attention" in text) == verbose
    assert ("27 skipped after a near tie" in text) == verbose


def test_progress_counts_the_ended_checks_and_leaves_their_verdicts_to_the_result(monkeypatch):
    monkeypatch.setattr("mtpcheck._internal.report.progress._SECONDS_BETWEEN_LOG_LINES", 0)
    progress = Progress(log := io.StringIO())
    progress.done(CheckResult("calls", "pass"))
    progress.done(CheckResult("batch", "fail"))
    assert log.getvalue() == ""
    progress.stage("decoding: 3 cases", check="decoding")
    assert log.getvalue().endswith("] decoding: 3 cases (2 checks ended; failed: batch)\n")


def test_the_models_and_the_hidden_warnings_are_named():
    run = gated_run(red=False)
    models = (ModelResult("default", "pass"), ModelResult("tiny:B", "not-run", "no kernel"))
    run.checks[1] = replace(run.checks[1], models=models)
    run.findings[0] = replace(run.findings[0], models=("tiny:A",))
    run.stats["hidden_warnings"] = 3
    text = " ".join(render_terminal(run, Path("out")).split())
    assert "old crash (on tiny:A; it fails at main too)" in text
    assert "models default not run tiny:B: no kernel" in text
    assert "hidden 3 doubtful warnings" in text


def test_a_pass_says_what_it_rests_on():
    text = " ".join(render_terminal(gated_run(red=False), Path("out")).split())
    for fact in (
        "device cpu, with 2 stand-ins for parts of the engine; nothing ran on a GPU",
        "search profile quick, seed 41",
        "judged tokens: 97% (873 of 900)",
        "not selected batch",
        "may skip sampling",
        "out of reach tensor parallelism",
        "blocked decoding: draft_logprobs",
        "3 of 5 changed lines ran (60%)",
        "e/a.py:14-15 in Drafter.propose, guarded at line 13: step > 2",
        "e/stop.cu: a stand-in runs in its place",
    ):
        assert fact in text


def test_a_gate_of_source_checks_does_not_claim_that_no_line_changed():
    run = Run([CheckResult("calls", "pass")], gate=Gate("main"))
    assert "not measured, as the engine did not run" in render_terminal(run, Path("out"))


def test_escape_sequences_in_a_gate_are_printed_escaped():
    assert "\x1b" not in render_terminal(with_markup(gated_run(), MARKUP), Path("out"))


def test_checks_that_the_time_budget_cut_in_the_same_way_share_one_text():
    cuts = {"batch": "quick ended", "decoding": "ci was cut short", "sampling": "quick ended"}
    run = Run([CheckResult(c, "pass", notes=(Note("time budget", cuts[c]),)) for c in cuts])
    line = "time budget  batch, sampling: quick ended; decoding: ci was cut short"
    assert line in render_terminal(run, Path("out")).splitlines()


@pytest.mark.parametrize("names", [list("abcdefghi"), ["a, b, c, d", "e, f, g, h, i"]])
def test_many_features_that_are_out_of_reach_for_one_reason_are_counted(names):
    texts = [*(f"{name}: it takes whole requests" for name in names), "min_tokens: it has none"]
    notes = tuple(Note("out of reach", text) for text in texts)
    text = render_terminal(Run([CheckResult("decoding", "pass", notes=notes)]), Path("out"))
    assert "out of reach 9 features (it takes whole requests), min_tokens" in text.splitlines()
