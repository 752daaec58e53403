"""The Markdown summary, as a CommonMark parser with tables reads it."""

from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from mtpcheck._internal.report.dashboard import Dashboard
from mtpcheck._internal.report.markdown import render_markdown
from mtpcheck._internal.results.model import CheckResult, EngineInfo, Finding, Note, Run
from mtpcheck_testkit.stored_results import gated_run, with_markup

MARKUP = " ``` @team #1 <img src=x> [a](//b) \\| | *b* `\n\n# head\x1b[2J\ud800"
PARSER = MarkdownIt("commonmark").enable("table")


def inline_tokens(summary):
    return [token for block in PARSER.parse(summary) for token in block.children or ()]


@pytest.fixture(scope="module")
def summary_of_500():
    """The summary of a run with 500 new findings, a fixed one, and a check that did not run."""
    engine = EngineInfo("vllm", "root", commit="abc", remote="https://example.org/team/engine")
    old = Finding("calls", "rule", "error", "old", "a.py", 1, subject="old")
    new = [replace(old, path="a (1).py", line=n + 1, subject=str(n)) for n in range(500)]
    checks = [CheckResult("calls", "fail"), CheckResult("batch", "not-run", "no torch")]
    latest, earlier = Run(checks, new, engine=engine), Run(checks, [old], engine=engine)
    return render_markdown(Dashboard([latest], [earlier]))


@pytest.fixture
def summary_with_markup(write_report, sample_runs):
    return (write_report(*with_markup(sample_runs, MARKUP)) / "summary.md").read_text()


def test_a_long_list_of_findings_is_truncated(summary_of_500):
    assert len(summary_of_500.splitlines()) < 50
    assert "490 more" in summary_of_500


def test_the_verdict_and_the_changes_since_the_last_run_are_given(summary_of_500):
    assert "Failed" in summary_of_500
    assert "**500 new**, 1 fixed, 0 known" in summary_of_500


def test_a_check_that_did_not_run_is_shown_with_its_reason(summary_of_500):
    assert "**not run**" in summary_of_500
    assert "no torch" in summary_of_500


def test_new_findings_link_to_their_lines(summary_of_500):
    tokens = inline_tokens(summary_of_500)
    links = [token.attrs["href"] for token in tokens if token.type == "link_open"]
    assert links[0] == "https://example.org/team/engine/blob/abc/a%20%281%29.py#L1"
    assert len(links) == 10


def test_findings_without_a_path_are_told_apart_by_their_subjects(write_report):
    findings = [Finding("decoding", "wrong-end", "error", "same", subject=s) for s in ("a", "b")]
    folder = write_report([Run([CheckResult("decoding", "fail")], findings)])
    assert "`decoding/wrong-end` on `b`" in (folder / "summary.md").read_text()


def test_inline_markup_in_any_string_stays_in_code_spans(summary_with_markup):
    tokens = inline_tokens(summary_with_markup)
    assert {token.type for token in tokens if "@team" in token.content} == {"code_inline"}
    assert not {token.type for token in tokens} & {"html_inline", "link_open", "em_open"}


def test_markup_in_any_string_adds_no_heading_column_or_control_character(summary_with_markup):
    html = PARSER.render(summary_with_markup)
    assert "<h1>" not in html
    assert html.count("</th>") == 4
    assert "\x1b" not in html


def test_a_gated_summary_leads_with_the_verdict_and_what_is_new():
    summary = render_markdown(Dashboard([gated_run()]))
    assert summary.startswith(
        "## mtpcheck: Failed against `main` (`1a2b3c4d5`) and the baseline `known.json`, with "
        "1 new error, 1 new warning, 1 known error, 1 known warning"
    )
    order = [
        "### New errors", "new bug", "1. add A", "[5, 6]", "mtpcheck replay replays/decoding-2",
        "### New warnings", "new doubt", "- known error", "old crash", "- known warning",
        "### Fixed", "mended bug", "### Not rechecked", "hidden bug", "masked", "### Blocked",
    ]  # fmt: skip
    assert sorted(order, key=summary.index) == order
    assert "second line" not in summary


def test_a_green_summary_says_what_it_rests_on_outside_any_fold():
    summary = render_markdown(Dashboard([gated_run(red=False)]))
    assert "Passed" in summary.splitlines()[0]
    visible = summary.rpartition("</details>")[2]
    for fact in (
        "`decoding`: `draft_logprobs: a known crash",
        "3 of 5 changed lines ran (60%); 1 changed file could not be measured.",
        "`e/a.py:14-15` in `Drafter.propose`, guarded at line 13: `step > 2`",
        "`e/stop.cu`: `a stand-in runs in its place`",
        "`cpu`, with 2 stand-ins",
        "profile quick, seed 41",
        "tokens: 97% (873 of 900)",
        "**Not selected:** `batch`",
        "**May skip:** `sampling`",
        "**Out of reach:** `tensor parallelism`",
    ):
        assert fact in visible


def test_markup_in_a_gate_stays_in_code():
    summary = render_markdown(Dashboard([with_markup(gated_run(), MARKUP)]))
    tokens = [*PARSER.parse(summary), *inline_tokens(summary)]
    kinds = {token.type for token in tokens if "@team" in token.content}
    assert kinds == {"inline", "code_inline", "fence"}


def test_the_summary_of_many_long_findings_fits_a_comment_on_github():
    run, long = gated_run(), "x" * 5000
    wordy = [replace(f, message=f"{long}\n{long}", steps=(long,)) for f in run.findings]
    run.findings = [replace(f, subject=str(n)) for n in range(200) for f in wordy]
    assert len(render_markdown(Dashboard([run]))) < 65_536


def test_the_label_of_a_fact_keeps_its_capitals():
    run = Run([CheckResult("cpu_path", "pass", notes=(Note("CPU path", "all agree"),))])
    assert "**CPU path:** `all agree`" in render_markdown(Dashboard([run]))
