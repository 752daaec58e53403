"""A finding's story, suspects and steps reach every report."""

import json
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest

from mtpcheck._internal.cli.main import main
from mtpcheck._internal.report.dashboard import Dashboard
from mtpcheck._internal.report.junit import render_junit
from mtpcheck._internal.report.markdown import render_markdown
from mtpcheck._internal.report.steps import render_trace
from mtpcheck._internal.report.terminal import render_terminal
from mtpcheck._internal.results.result_file import dump_run
from mtpcheck._internal.results.step_trace import StepTrace, TracedStep
from mtpcheck_testkit.stored_results import located_run

SARIF_SCHEMA = Path(__file__).parents[1] / "static/sarif-2.1.0.schema.json"


@pytest.fixture
def printed(tmp_path, capsys):
    def report(output_format, run):
        (tmp_path / "result.json").write_text(dump_run(run))
        assert main(["report", str(tmp_path), "--format", output_format]) == 1
        assert [path.name for path in tmp_path.iterdir()] == ["result.json"]
        return capsys.readouterr().out

    return report


@pytest.mark.parametrize(
    "render",
    [
        lambda run: render_terminal(run, Path()),
        lambda run: render_markdown(Dashboard([run])),
        lambda run: ElementTree.fromstring(render_junit([run])).findtext(".//failure"),
    ],
    ids=["terminal", "markdown", "junit"],
)
def test_the_story_and_the_first_three_suspects_follow_the_message(render):
    text = render(located_run())
    parts = ["B's token 9 differs.", "B was preempted in step 8.", "e/spec/f1.py:11", "Runner.f1"]
    places = [text.index(part) for part in [*parts, "Reason 1.", "e/spec/f3.py:13"]]
    assert places == sorted(places)
    assert "f4.py" not in text


def test_the_terminal_quotes_a_suspects_line():
    assert "  history[1] = []\n" in render_terminal(located_run(), Path())


def test_a_suspect_links_to_its_line_and_the_summary_still_fits_a_comment():
    run, long = located_run(), "x" * 5000
    (finding,) = run.findings
    link = "(https://example.org/e/blob/abc/python/e/spec/f1.py#L11)"
    assert link in render_markdown(Dashboard([run]))
    suspects = tuple(replace(suspect, why=long) for suspect in finding.suspects)
    wordy = replace(finding, message=long, story=long, suspects=suspects)
    run.findings = [replace(wordy, subject=str(number)) for number in range(200)]
    assert len(render_markdown(Dashboard([run]))) < 65_536


def test_sarif_places_a_laws_finding_at_its_first_suspect(printed):
    log = json.loads(printed("sarif", located_run()))
    jsonschema.validate(log, json.loads(SARIF_SCHEMA.read_text()))
    (result,) = log["runs"][0]["results"]
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "python/e/spec/f1.py"},
        "region": {"startLine": 11},
    }
    rules = log["runs"][0]["tool"]["driver"]["rules"]
    assert rules[result["ruleIndex"]]["id"] == result["ruleId"] == "decoding/wrong-token"
    assert [place["message"]["text"] for place in result["relatedLocations"]] == [
        f"suspect {number}: Reason {number}." for number in (1, 2, 3)
    ]


def test_an_annotation_is_at_the_findings_own_line_or_else_at_its_first_suspect(printed):
    run = located_run()
    run.findings.append(replace(run.findings[0], rule="crash", path="e/own.py", line=2))
    guessed, own = printed("github", run).splitlines()
    assert guessed.startswith("::error file=python/e/spec/f1.py,line=11,title=decoding/wrong-token")
    assert "B was preempted in step 8." in guessed
    assert own.startswith("::error file=python/e/own.py,line=2,title=decoding/crash::")


def test_the_steps_of_a_stalled_engine_share_a_line():
    steps = (TracedStep(0, added=("A",)), *(TracedStep(number) for number in range(1, 80)))
    assert render_trace(StepTrace(steps), {79: "Here."}).splitlines()[1:-1] == [
        "   0     A arrives. The step reports no request.",
        "   1     No step from here to 78 reports a request.",
        ">> 79    The step reports no request.",
        ">>       ^ Here.",
    ]


def test_a_trace_has_a_row_for_each_request_and_marks_a_step():
    trace = located_run().findings[0].trace
    lines = render_trace(trace, {9: "Here."}).splitlines()
    assert "   8     B is preempted." in lines
    assert [" ".join(line.split()) for line in lines if line.startswith(">>")] == [
        ">> 9 B resumes.",
        ">> 9 A 9 5 6 1 of 2 [9] 5 7 8 9 9-11 | 3, -1, -1",
        ">> 9 B 9 5 6 1 of 2 [9] 5 7 8 9 9-11 | 3, -1, -1",
        ">> ^ Here.",
    ]
