"""`mtpcheck report`: engines, shards and nights."""

import json
import re
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from mtpcheck._internal.cli.main import main
from mtpcheck._internal.results.model import CheckResult, EngineInfo, Finding, Note, Run, Unreached
from mtpcheck._internal.results.replay import load_replay
from mtpcheck._internal.results.result_file import dump_run

VLLM = EngineInfo("vllm", "/ci/vllm", "0.29.0", device="cpu")
BUG = Finding("batch", "wrong-owner", "error", "A has B's value", "a.py", 10, subject="bias")


def run(*findings, check="batch", verdict=None, engine=VLLM, at="01T03:00", seed=0, **rest):
    result = CheckResult(check, verdict or ("fail" if findings else "pass"), cases=10)
    return Run([result], [*findings], engine=engine, started=f"2026-03-{at}", seed=seed, **rest)


@pytest.fixture
def report(tmp_path):
    """Gives the exit status, and the data of the page."""

    def merge(*runs, earlier=()):
        files = [str(tmp_path / f"{number}.json") for number in range(len(runs) + len(earlier))]
        for name, each in zip(files, (*runs, *earlier), strict=True):
            (tmp_path / name).write_text(dump_run(each))
        files[len(runs) : len(runs)] = ["--earlier"] * bool(earlier)
        status = main(["report", *files, "--out", str(tmp_path / "out")])
        page = (tmp_path / "out/index.html").read_text()
        return status, json.loads(re.search('id="data">(.*?)</script>', page)[1])

    return merge


def statuses(data):
    return [(finding["subject"], finding["status"]) for finding in data["findings"]]


def test_engines_get_columns_that_tell_them_apart_and_the_worst_status(report):
    engines = [replace(VLLM, version="0.30.0"), EngineInfo("fastdeploy", "/ci/fd"), None]
    status, data = report(run(verdict="not-run"), *(run(engine=each) for each in engines))
    labels = [engine["label"] for engine in data["engines"]]
    assert (status, labels) == (3, ["vllm (0.29.0)", "vllm (0.30.0)", "fastdeploy", "batch"])


def test_shards_are_one_run_with_each_finding_once(report, tmp_path):
    status, data = report(
        run(check="calls", engine=replace(VLLM, version=None, device=None)),
        run(BUG, seed=1, at="01T03:01", unreached=[Unreached("a.py", 9, (1, 2))]),
        run(BUG, seed=2, at="01T03:02", unreached=[Unreached("a.py", 9, (2, 3))]),
        run(seed=3, at="01T03:03"),
    )
    (engine,) = data["engines"]
    checks = [(check["check"], check["verdict"], check["cases"]) for check in engine["checks"]]
    assert checks == [("calls", "pass", 10), ("batch", "fail", 30)]
    assert (status, statuses(data)) == (1, [("bias", "found")])
    assert (engine["info"]["version"], engine["unreached"][0]["lines"]) == ("0.29.0", [2])
    assert ElementTree.parse(tmp_path / "out/junit.xml").getroot().get("failures") == "1"


@pytest.mark.parametrize(
    "shard",
    [{"verdict": "not-run"}, {"verdict": "inconclusive"}, {"interrupted": True}],
)
def test_a_shard_without_a_verdict_is_not_outvoted(report, shard):
    status, data = report(run(seed=1, **shard), run(seed=2, allowed_skips=("batch",)))
    assert status == 3
    assert not data["headline"].startswith("Passed")


def test_nights_in_any_order_give_changes_and_the_status_of_the_last(report):
    second = replace(BUG, subject="seeds", severity="warning")
    status, data = report(
        run(second, verdict="pass", at="03T03:00", seed=3, engine=replace(VLLM, version="0.30.0")),
        run(BUG, at="01T03:00", seed=1),
        run(BUG, at="02T03:00", seed=2),
        run(check="calls", at="02T03:10", seed=2),
    )
    assert (status, statuses(data)) == (0, [("seeds", "new"), ("bias", "fixed")])
    assert [night["errors"] for night in data["engines"][0]["nights"]] == [1, 1, 0]
    assert data["checks"] == ["calls", "batch"]  # the one that was dropped shows as not run


def test_a_run_that_repeats_another_supersedes_it(report):
    status, data = report(run(BUG), run(at="01T03:05"))
    assert (status, statuses(data)) == (0, [("bias", "fixed")])


def test_an_earlier_run_belongs_to_its_own_engine_and_device(report):
    gpu = replace(VLLM, device="cuda")
    _, data = report(run(BUG), run(BUG, engine=gpu), earlier=[run(BUG, engine=gpu), run()])
    assert [(f["engine"], f["status"]) for f in data["findings"]] == [(0, "new"), (1, "known")]


def test_a_crash_that_confirms_a_call_is_one_bug_and_still_fails_its_law(report, tmp_path):
    call = Finding("calls", "missing-argument", "error", "f() needs 'x'", "b.py", 3, subject="f")
    crash = replace(call, check="batch", rule="crash", subject="TypeError")
    _, data = report(run(call, check="calls"), run(crash), earlier=[run(BUG)])
    assert statuses(data) == [("f", "new"), ("bias", "unchecked")]
    assert data["findings"][0]["checks"] == ["batch", "calls"]
    assert data["headline"].startswith("Failed: 1 error,")
    assert ElementTree.parse(tmp_path / "out/junit.xml").getroot().get("failures") == "2"


def test_a_baseline_gives_known_and_fixed_without_an_earlier_run(report):
    known = run(replace(BUG, severity="warning", notes=(Note("known", "reported"),)))
    gone = Note("no longer occurs", "leftover: seeds", "a.py")
    known.checks = [CheckResult("batch", "pass", notes=(gone,))]
    assert statuses(report(known)[1]) == [("bias", "known"), ("seeds", "fixed")]


def test_a_report_brings_its_replay_files_and_no_other_file(report, sample, tmp_path):
    shutil.copy(sample / "night-3/replays/batch-1.json", tmp_path / "case.json")
    (tmp_path / "notes.txt").write_text("private")
    names = ("case.json", "notes.txt", "missing.json")
    _, data = report(run(*(replace(BUG, subject=name, replay=name) for name in names)))
    copy, *others = (finding.get("replay") for finding in data["findings"])
    assert load_replay(tmp_path / "out" / copy) == load_replay(tmp_path / "case.json")
    assert others == [None, None]


def test_the_folders_of_two_nights_are_a_night_and_an_earlier_one(tmp_path, capsys):
    failed = replace(BUG, check="gpu_tests")
    for day, findings in (("01", [failed]), ("02", [])):
        at = f"{day}T03:00"
        parts = {"vllm": run(at=at), "tests": run(*findings, check="gpu_tests", engine=None, at=at)}
        for name, part in parts.items():
            (tmp_path / day / name).mkdir(parents=True)
            (tmp_path / day / name / "result.json").write_text(dump_run(part))
    words = [tmp_path / "02", tmp_path / "01", "--out", tmp_path / "out"]
    assert main(["report", *map(str, words)]) == 0
    assert "Passed: 0 errors" in capsys.readouterr().out
    assert "**0 new**, 1 fixed" in (tmp_path / "out/summary.md").read_text()


def test_a_damaged_result_leaves_no_report(tmp_path, sample, capsys):
    (tmp_path / "old.json").write_text('{"schema": 1, "checks": [')
    words = [sample / "night-3", "--earlier", tmp_path / "old.json", "--out", tmp_path / "out"]
    assert main(["report", *map(str, words)]) == 2
    assert "old.json is not a whole result" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_the_sample_names_no_absolute_path(sample):
    for path in sample.rglob("*.*"):
        assert not re.findall(r"[\"' ]/(?:tmp|home|root|usr|opt|work|Users)/\S*", path.read_text())


def test_tests_that_pass_on_one_machine_do_not_mend_those_of_another(tmp_path):
    failed = replace(BUG, check="gpu_tests")
    for name, findings, at in (("h100", [failed], "01T03:00"), ("a100", [], "01T03:05")):
        result = run(*findings, check="gpu_tests", engine=None, at=at)
        (tmp_path / f"{name}.json").write_text(dump_run(result))
    words = [tmp_path / "h100.json", tmp_path / "a100.json", "--out", tmp_path / "out"]
    assert main(["report", *map(str, words)]) == 1
