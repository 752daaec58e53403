"""Each mistake of a user gets its cause, and exit status 2."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest

from mtpcheck._internal.cli.main import main
from mtpcheck._internal.commands import replay
from mtpcheck._internal.results.model import CheckResult, Run

REPLAY = {
    "schema": 1,
    "finding": {"check": "batch", "rule": "crash", "severity": "error", "message": ""},
    "scenario": {"ops": [{"kind": "add", "request": "A"}]},
}


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MTPCHECK_CACHE", str(tmp_path / "cache"))
    (tmp_path / "empty").mkdir()
    (tmp_path / "other").mkdir()
    (tmp_path / "other/code.py").write_text("x = 1\n")
    (tmp_path / "not-python").write_text("#!/bin/sh\necho hello\n")
    (tmp_path / "not-python").chmod(0o755)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("run nowhere", "nowhere does not exist"),
        ("run other/code.py", "is a file, not a folder"),
        ("run ~nobody-at-all/vllm", "cannot look for"),
        ("run empty", "empty holds no Python files"),
        ("run other", "holds no engine"),
        ("run vllm", f"vllm is not installed for {sys.executable}"),
        ("run --python nowhere/python", "--python nowhere/python does not exist"),
        ("run --python other/code.py", "is not an executable file"),
        ("run --python ./not-python", "is not a working Python interpreter"),
        ("run --model nowhere", "--model nowhere is not a folder"),
        ("run --out other/code.py", "cannot write to other/code.py"),
        ("run --baseline nowhere.json", "cannot read baseline nowhere.json"),
        ("run --update-baseline", "needs --baseline"),
        ("run fastdeploy@564c78d78", "there is no git directory at"),
        ("run vllm@../x", "is not a release"),
        ("setup sglang", "cannot set up 'sglang'"),
        ("faults --only nothing", "no fault is named nothing"),
        ("report nowhere.json", "cannot read result nowhere.json"),
        ("replay nowhere.json", "cannot read replay file nowhere.json"),
    ],
)
def test_refused_before_any_work(args, cause, capsys, tmp_path):
    assert main(args.split()) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "reports").exists()


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("run --checks batch,speed", "no check 'speed'"),
        ("run --engine-arg reorder", "NAME=VALUE"),
        ("run --timeout 0", "positive number"),
    ],
)
def test_malformed_options(args, cause, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(args.split())
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(REPLAY)[:-9], "cut short"),
        (json.dumps({**REPLAY, "schema": 2}), "format version 2"),
        (json.dumps({**REPLAY, "finding": {}}), "finding.check is missing"),
        (json.dumps(REPLAY).replace('"add"', '"fly"'), "scenario.ops[0].kind cannot be 'fly'"),
        (json.dumps(REPLAY).replace('"add"', '"finish"'), "step 1, 'finish A', cannot happen"),
        (json.dumps({**REPLAY, "scenario": {"ops": [], "x": math.nan}}), "Out of range float"),
    ],
)
def test_damaged_replay_files(text, cause, capsys, tmp_path):
    (tmp_path / "replay.json").write_text(text)
    assert main(["replay", "replay.json"]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(("value", "status"), [(True, 3), (False, 0)])
def test_a_scenario_that_was_not_played_whole_is_not_gone(value, status, capsys, monkeypatch):
    def sound(*args):
        return replay.Replayed(Run([CheckResult("batch", "pass")]), [])

    monkeypatch.setattr(replay, "_judged", sound)
    scenario = {"ops": [{"kind": "add", "request": "A", "twice": value}]}
    Path("replay.json").write_text(json.dumps({**REPLAY, "scenario": scenario}))
    assert main(["replay", "replay.json"]) == status
    assert ("does not know scenario.ops[0].twice" in capsys.readouterr().out) == value


def test_a_narrow_locale_and_a_closed_pipe_give_no_traceback():
    result = Path(__file__).parents[1] / "stored" / "1"
    command = [sys.executable, "-m", "mtpcheck", "report", result, "--out", "caf\xe9"]
    done = subprocess.run(
        command, env={**os.environ, "PYTHONIOENCODING": "ascii"}, capture_output=True
    )
    assert (b"Report: caf\\xe9" in done.stdout, done.stderr) == (True, b"")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 141)
