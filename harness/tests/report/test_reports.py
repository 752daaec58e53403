"""Results on disk, and as JUnit and text."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from mtpcheck._internal.commands.replay import scenario_of
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.report.junit import render_junit
from mtpcheck._internal.report.terminal import render_terminal
from mtpcheck._internal.results.baseline import load_baseline
from mtpcheck._internal.results.model import (
    CheckResult,
    EngineInfo,
    FaultResult,
    Finding,
    Note,
    Run,
)
from mtpcheck._internal.results.replay import load_replay
from mtpcheck._internal.results.result_file import dump_run, load_run

STORED = Path(__file__).parents[1] / "stored"
MARKUP = '</pre><script src="x">alert(1)</script>]]>\x1b[2J\x00\ud800'


def hostile_run():
    note = Note(MARKUP, MARKUP, MARKUP, 1)
    finding = Finding(
        "batch", MARKUP, "error", MARKUP, MARKUP, 1, MARKUP, MARKUP, (note,), (MARKUP,), MARKUP
    )
    checks = [CheckResult("batch", "fail", notes=(note,)), CheckResult("init", "not-run", MARKUP)]
    engine = EngineInfo(MARKUP, MARKUP, MARKUP, runner=MARKUP, stand_ins=(MARKUP,))
    return Run(checks, [finding], engine=engine)


@pytest.mark.parametrize(
    ("verdict", "severity", "allowed", "status"),
    [
        ("pass", "warning", (), 0),
        ("fail", "error", ("batch",), 1),
        ("not-run", "warning", (), 3),
        ("inconclusive", "warning", ("init",), 3),
        ("inconclusive", "warning", ("batch",), 0),
        ("not-run", "error", (), 1),
    ],
)
def test_exit_status(verdict, severity, allowed, status):
    findings = [Finding("batch", "rule", severity, "")]
    assert (
        Run([CheckResult("batch", verdict)], findings, allowed_skips=allowed).exit_status()
        == status
    )


def test_a_result_comes_back_whole(tmp_path):
    run = hostile_run()
    run.faults.append(FaultResult("name", "family", ("batch",), seconds={"batch": 1.5}))
    (tmp_path / "result.json").write_text(dump_run(run))
    assert load_run(tmp_path / "result.json") == run


def test_files_of_format_1_still_open():
    run = load_run(STORED / "1/result.json")
    assert {finding.check for finding in run.errors} >= {
        "batch",
        "metadata",
        "decoding",
        "sampling",
    }
    for finding in run.findings:
        if finding.replay:
            replay = load_replay(STORED / "1" / finding.replay)
            assert replay.finding.subject == finding.subject
            assert len(scenario_of(replay).steps()) == len(finding.steps)


def test_the_stored_baseline_and_comparison_still_open():
    (entry,) = load_baseline(STORED / "1/baseline.json")
    assert (entry.rule, entry.path) == ("missing-argument", "mtpref/engine/_recovery.py")
    scenario = scenario_of(load_replay(STORED / "1/replays/compare-1.json"))
    assert (scenario.against.engine, scenario.workload.prompts[0]) == ("reference", (108, 97))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"schema": 1, "checks": [', "cut short"),
        ('{"schema": 9}', "Upgrade mtpcheck"),
        ("[]", "no format version"),
        ('{"schema": 1, "known": []}', "lacks 'checks'"),
        ('{"schema": 1, "findings": [], "checks": [{"check": "a", "verdict": "ok"}]}', "'ok'"),
    ],
)
def test_a_damaged_result_is_refused(text, cause, tmp_path):
    (tmp_path / "result.json").write_text(text)
    with pytest.raises(UsageError, match=cause):
        load_run(tmp_path / "result.json")


def test_markup_stays_text_in_junit_and_the_terminal():
    root = ElementTree.fromstring(render_junit([hostile_run()]).encode())
    assert (root.get("tests"), root.get("failures"), root.get("errors")) == ("2", "1", "1")
    assert "<script" in root.find(".//failure").text
    run = hostile_run()
    run.faults.append(FaultResult(MARKUP, MARKUP, ()))
    text = render_terminal(run, Path("out"))
    assert "\x1b" not in text
    assert "\\x1b[2J" in text
