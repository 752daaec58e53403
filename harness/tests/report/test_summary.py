"""The Markdown summary, as a CommonMark parser with tables reads it."""

from dataclasses import replace
from xml.etree import ElementTree

from markdown_it import MarkdownIt

from mtpcheck._internal.results.model import CheckResult, EngineInfo, Finding, Run

MARKUP = " ``` @team #1 <img src=x> [a](//b) \\| | *b* `\n\n# head\x1b[2J\ud800"
PARSER = MarkdownIt("commonmark").enable("table")


def inline_tokens(folder):
    blocks = PARSER.parse((folder / "summary.md").read_text())
    return [token for block in blocks for token in block.children or ()]


def test_the_summary_is_short_and_links_new_findings_to_their_lines(written):
    engine = EngineInfo("vllm", "root", commit="abc", remote="https://example.org/team/engine")
    old = Finding("calls", "rule", "error", "old", "a.py", 1, subject="old")
    new = [replace(old, path="a (1).py", line=n + 1, subject=str(n)) for n in range(500)]
    checks = [CheckResult("calls", "fail"), CheckResult("batch", "not-run", "no torch")]
    folder = written([Run(checks, new, engine=engine)], [Run(checks, [old], engine=engine)])
    text = (folder / "summary.md").read_text()
    assert len(text.splitlines()) < 50
    for words in ("Failed", "**500 new**, 1 fixed, 0 known", "490 more", "**not run**", "no torch"):
        assert words in text
    links = [token.attrs["href"] for token in inline_tokens(folder) if token.type == "link_open"]
    assert links[0] == "https://example.org/team/engine/blob/abc/a%20%281%29.py#L1"
    assert len(links) == 10


def test_findings_without_a_place_are_told_apart_by_their_subjects(written):
    findings = [Finding("decoding", "wrong-end", "error", "same", subject=s) for s in ("a", "b")]
    folder = written([Run([CheckResult("decoding", "fail")], findings)])
    assert "`decoding/wrong-end` on `b`" in (folder / "summary.md").read_text()


def test_markup_in_any_string_stays_in_code_spans_and_xml_text(written, sample_runs, with_markup):
    folder = written(*with_markup(sample_runs, MARKUP))
    tokens = inline_tokens(folder)
    assert {token.type for token in tokens if "@team" in token.content} == {"code_inline"}
    assert not {token.type for token in tokens} & {"html_inline", "link_open", "em_open"}
    page = PARSER.render((folder / "summary.md").read_text())
    assert "<h1>" not in page
    assert page.count("</th>") == 3
    assert "\x1b" not in page
    junit = ElementTree.parse(folder / "junit.xml")
    assert junit.find(".//img") is None
    assert "<img src=x>" in junit.find(".//failure").text
