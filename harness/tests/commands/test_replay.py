"""`mtpcheck replay` on files that are damaged, or that come from a later release."""

import json
import math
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
def test_a_damaged_file_is_refused_with_its_cause(text, cause, capsys, tmp_path):
    (tmp_path / "replay.json").write_text(text)
    assert main(["replay", "replay.json"]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(("value", "status"), [(True, 3), (False, 0)])
def test_an_unknown_key_that_is_switched_on_prevents_a_pass(value, status, capsys, monkeypatch):
    def passing(*args):
        return replay.Replayed(Run([CheckResult("batch", "pass")]), [])

    monkeypatch.setattr(replay, "_replay_law", passing)
    scenario = {"ops": [{"kind": "add", "request": "A", "twice": value}]}
    Path("replay.json").write_text(json.dumps({**REPLAY, "scenario": scenario}))
    assert main(["replay", "replay.json"]) == status
    assert ("does not know scenario.ops[0].twice" in capsys.readouterr().out) == value
