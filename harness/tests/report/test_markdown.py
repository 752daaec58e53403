"""The Markdown summary, as a CommonMark parser with tables reads it."""

from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from mtpcheck._internal.report.dashboard import Dashboard
from mtpcheck._internal.report.markdown import render_markdown
from mtpcheck._internal.results.model import CheckResult, EngineInfo, Finding, Run
from mtpcheck_testkit.stored_results import with_markup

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
    assert html.count("</th>") == 3
    assert "\x1b" not in html
