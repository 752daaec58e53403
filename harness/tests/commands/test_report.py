"""`mtpcheck report`: how the results of several engines, shards and nights are combined."""

import json
import re
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from mtpcheck._internal.cli.main import main
from mtpcheck._internal.results.model import (
    CheckResult,
    EngineInfo,
    Finding,
    Gate,
    Note,
    Run,
    Unreached,
)
from mtpcheck._internal.results.replay import load_replay
from mtpcheck._internal.results.result_file import dump_run
from mtpcheck_testkit.stored_results import SAMPLE

VLLM = EngineInfo("vllm", "/ci/vllm", "0.29.0", device="cpu")
BUG = Finding("batch", "wrong-owner", "error", "A has B's value", "a.py", 10, subject="bias")
CALL = Finding("calls", "missing-argument", "error", "f() needs 'x'", "b.py", 3, subject="f")
CRASH = replace(CALL, check="batch", rule="crash", subject="TypeError")


def run(*findings, check="batch", verdict=None, engine=VLLM, at="01T03:00", seed=0, **rest):
    result = CheckResult(check, verdict or ("fail" if findings else "pass"), cases=10)
    return Run([result], [*findings], engine=engine, started=f"2026-03-{at}", seed=seed, **rest)


@pytest.fixture
def report(tmp_path):
    """Runs the command on some runs. Gives its exit status, and the data embedded in its page."""

    def merge(*runs, earlier=()):
        files = [str(tmp_path / f"{number}.json") for number in range(len(runs) + len(earlier))]
        for name, stored in zip(files, (*runs, *earlier), strict=True):
            (tmp_path / name).write_text(dump_run(stored))
        if earlier:
            files.insert(len(runs), "--earlier")
        status = main(["report", *files, "--out", str(tmp_path / "out")])
        page = (tmp_path / "out/index.html").read_text()
        return status, json.loads(re.search('id="data">(.*?)</script>', page)[1])

    return merge


def statuses(data):
    return [(finding["subject"], finding["status"]) for finding in data["findings"]]


def junit_failures(tmp_path):
    return ElementTree.parse(tmp_path / "out/junit.xml").getroot().get("failures")


def runs_of_four_engines():
    engines = [replace(VLLM, version="0.30.0"), EngineInfo("fastdeploy", "/ci/fd"), None]
    return [run(verdict="not-run"), *(run(engine=engine) for engine in engines)]


def test_each_engine_gets_a_column_with_a_unique_label(report):
    _, data = report(*runs_of_four_engines())
    labels = [engine["label"] for engine in data["engines"]]
    assert labels == ["vllm (0.29.0)", "vllm (0.30.0)", "fastdeploy", "batch"]


def test_the_exit_status_is_the_worst_of_all_engines(report):
    status, _ = report(*runs_of_four_engines())
    assert status == 3


def four_shards():
    return [
        run(check="calls", engine=replace(VLLM, version=None, device=None)),
        run(BUG, seed=1, at="01T03:01", unreached=[Unreached("a.py", 9, (1, 2))]),
        run(BUG, seed=2, at="01T03:02", unreached=[Unreached("a.py", 9, (2, 3))]),
        run(seed=3, at="01T03:03"),
    ]


def test_shards_are_merged_into_one_run(report):
    _, data = report(*four_shards())
    (engine,) = data["engines"]
    checks = [(check["check"], check["verdict"], check["cases"]) for check in engine["checks"]]
    assert checks == [("calls", "pass", 10), ("batch", "fail", 30)]
    assert engine["info"]["version"] == "0.29.0"


def test_a_finding_of_several_shards_is_reported_once(report, tmp_path):
    status, data = report(*four_shards())
    assert (status, statuses(data)) == (1, [("bias", "found")])
    assert junit_failures(tmp_path) == "1"


def test_a_line_is_unreached_only_if_no_shard_reached_it(report):
    _, data = report(*four_shards())
    assert data["engines"][0]["unreached"][0]["lines"] == [2]


@pytest.mark.parametrize(
    "shard",
    [{"verdict": "not-run"}, {"verdict": "inconclusive"}, {"interrupted": True}],
)
def test_a_passing_shard_does_not_hide_one_without_a_verdict(report, shard):
    status, data = report(run(seed=1, **shard), run(seed=2, allowed_skips=("batch",)))
    assert status == 3
    assert not data["headline"].startswith("Passed")


def three_nights_out_of_order():
    warning = replace(BUG, subject="seeds", severity="warning")
    return [
        run(warning, verdict="pass", at="03T03:00", seed=2, engine=replace(VLLM, version="0.30.0")),
        run(BUG, at="01T03:00", seed=1),
        run(BUG, at="02T03:00", seed=2),
        run(check="calls", at="02T03:10", seed=2),
    ]


def test_nights_are_ordered_by_time_and_the_last_one_gives_the_status(report):
    status, data = report(*three_nights_out_of_order())
    assert (status, statuses(data)) == (0, [("seeds", "new"), ("bias", "fixed")])
    assert [night["errors"] for night in data["engines"][0]["nights"]] == [1, 1, 0]


def test_a_check_that_only_the_previous_night_ran_keeps_its_row(report):
    _, data = report(*three_nights_out_of_order())
    assert data["checks"] == ["calls", "batch"]


def test_a_run_that_repeats_another_supersedes_it(report):
    status, data = report(run(BUG), run(at="01T03:05"))
    assert (status, statuses(data)) == (0, [("bias", "fixed")])


def test_an_earlier_run_belongs_to_its_own_engine_and_device(report):
    gpu = replace(VLLM, device="cuda")
    _, data = report(run(BUG), run(BUG, engine=gpu), earlier=[run(BUG, engine=gpu), run()])
    assert [(f["engine"], f["status"]) for f in data["findings"]] == [(0, "new"), (1, "known")]


def test_a_crash_that_confirms_a_call_is_shown_with_it_as_one_bug(report):
    _, data = report(run(CALL, check="calls"), run(CRASH), earlier=[run(BUG)])
    assert statuses(data) == [("f", "new"), ("bias", "unchecked")]
    assert data["findings"][0]["checks"] == ["batch", "calls"]
    assert data["headline"].startswith("Failed: 1 error,")


def test_a_crash_that_confirms_a_call_still_fails_its_own_check_in_junit(report, tmp_path):
    report(run(CALL, check="calls"), run(CRASH), earlier=[run(BUG)])
    assert junit_failures(tmp_path) == "2"


@pytest.mark.parametrize(("check", "status"), [("calls", "fixed"), ("batch", "unchecked")])
def test_of_a_released_baselines_stale_entries_only_a_source_finding_is_fixed(
    report, check, status
):
    known = run(replace(BUG, check=check, severity="warning", notes=(Note("known", "reported"),)))
    stale = Note("no longer occurs", "leftover: seeds", "a.py")
    known.checks = [CheckResult(check, "pass", notes=(stale,))]
    _, data = report(known)
    assert statuses(data) == [("bias", "known"), ("seeds", status)]
    assert data["headline"] == "Passed: 0 errors, 0 warnings, 1 known finding."


def test_runs_against_different_revisions_are_not_merged(report):
    _, data = report(run(gate=Gate("a", "111")), run(seed=1, gate=Gate("b", "222")))
    assert len(data["engines"]) == 2


def test_only_valid_replay_files_are_copied_into_the_report(report, tmp_path):
    shutil.copy(SAMPLE / "night-3/replays/batch-1.json", tmp_path / "case.json")
    (tmp_path / "notes.txt").write_text("private")
    names = ("case.json", "notes.txt", "missing.json")
    _, data = report(run(*(replace(BUG, subject=name, replay=name) for name in names)))
    copy, *others = (finding.get("replay") for finding in data["findings"])
    assert load_replay(tmp_path / "out" / copy) == load_replay(tmp_path / "case.json")
    assert others == [None, None]


def test_of_two_nightly_folders_the_older_one_counts_as_earlier(tmp_path, capsys):
    failed = replace(BUG, check="gpu_tests")
    for day, findings in (("01", [failed]), ("02", [])):
        at = f"{day}T03:00"
        parts = {"vllm": run(at=at), "tests": run(*findings, check="gpu_tests", engine=None, at=at)}
        for name, part in parts.items():
            (tmp_path / day / name).mkdir(parents=True)
            (tmp_path / day / name / "result.json").write_text(dump_run(part))
    args = [tmp_path / "02", tmp_path / "01", "--out", tmp_path / "out"]
    assert main(["report", *map(str, args)]) == 0
    assert "Passed: 0 errors" in capsys.readouterr().out
    assert "**0 new**, 1 fixed" in (tmp_path / "out/summary.md").read_text()


def test_a_damaged_result_leaves_no_report(tmp_path, capsys):
    (tmp_path / "old.json").write_text('{"schema": 1, "checks": [')
    args = [SAMPLE / "night-3", "--earlier", tmp_path / "old.json", "--out", tmp_path / "out"]
    assert main(["report", *map(str, args)]) == 2
    assert "old.json is not a whole result" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_the_committed_sample_names_no_absolute_path():
    for path in SAMPLE.rglob("*.*"):
        assert not re.findall(r"[\"' ]/(?:tmp|home|root|usr|opt|work|Users)/\S*", path.read_text())


def test_gpu_tests_that_pass_on_one_machine_do_not_hide_a_failure_on_another(tmp_path):
    failed = replace(BUG, check="gpu_tests")
    for name, findings, at in (("h100", [failed], "01T03:00"), ("a100", [], "01T03:05")):
        result = run(*findings, check="gpu_tests", engine=None, at=at)
        (tmp_path / f"{name}.json").write_text(dump_run(result))
    args = [tmp_path / "h100.json", tmp_path / "a100.json", "--out", tmp_path / "out"]
    assert main(["report", *map(str, args)]) == 1
