"""Stored results, baselines, replay files and nights load whole, and the wheel can use them.

No command prints all that it has loaded, so the tests of "whole" call the loaders directly.
"""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from mtpcheck._internal.commands.replay import scenario_of
from mtpcheck._internal.results.baseline import load_baseline
from mtpcheck._internal.results.history import History
from mtpcheck._internal.results.replay import load_replay
from mtpcheck._internal.results.result_file import load_run

pytestmark = pytest.mark.xdist_group("wheel")

STORED = Path(__file__).parents[1] / "stored/1"
RESULTS = sorted(STORED.rglob("result.json"))
REPLAYS = sorted([*STORED.rglob("replays/*.json"), *STORED.glob("findings/*/*.json")])
NIGHTS = sorted(STORED.glob("history/night-*.json"))


def sample_name(path):
    return path.relative_to(STORED).as_posix()


def content(path):
    """A file's JSON, without the keys that name its format and the release that wrote it."""
    data = json.loads(path.read_text())
    return {key: value for key, value in data.items() if key not in ("schema", "mtpcheck")}


def lost_values(stored, loaded, where=""):
    """Lists the places where stored JSON has a key or value that the loaded data lacks."""
    if isinstance(stored, dict) and isinstance(loaded, dict):
        lost = [f"{where}.{key}" for key in stored if key not in loaded]
        pairs = {f"{where}.{key}": (stored[key], loaded[key]) for key in stored if key in loaded}
    elif isinstance(stored, list) and isinstance(loaded, list | tuple):
        lost = [where] if len(stored) != len(loaded) else []
        pairs = {f"{where}[{n}]": pair for n, pair in enumerate(zip(stored, loaded, strict=False))}
    else:
        return [] if stored == loaded else [where]
    for place, (old, new) in pairs.items():
        lost += lost_values(old, new, place)
    return lost


@pytest.mark.parametrize(
    ("loaded", "lost"),
    [
        ({"notes": ({"line": 1, "added": 0},)}, []),
        ({"notes": ({},)}, [".notes[0].line"]),
        ({"notes": ({"line": None},)}, [".notes[0].line"]),
        ({"notes": ()}, [".notes"]),
    ],
    ids=["added-key", "lost-key", "lost-value", "lost-item"],
)
def test_the_comparison_finds_what_was_lost(loaded, lost):
    assert lost_values({"notes": [{"line": 1}]}, loaded) == lost


def test_no_stored_json_file_is_left_out():
    others = [STORED / "baseline.json", STORED / "surface.json"]
    assert {*RESULTS, *REPLAYS, *NIGHTS, *others} == set(STORED.rglob("*.json"))


@pytest.mark.parametrize("path", RESULTS, ids=sample_name)
def test_a_result_loads_whole(path):
    assert lost_values(content(path), asdict(load_run(path))) == []


@pytest.mark.parametrize("path", REPLAYS, ids=sample_name)
def test_a_replay_file_loads_whole(path):
    replay = load_replay(path)
    loaded = asdict(replay) | {"scenario": asdict(scenario_of(replay))}
    assert lost_values(content(path), loaded) == []


def test_the_baseline_loads_whole():
    loaded = {"known": [asdict(entry) for entry in load_baseline(STORED / "baseline.json")]}
    assert lost_values(content(STORED / "baseline.json"), loaded) == []


def test_the_history_loads_whole(tmp_path):
    nights = History(shutil.copytree(STORED / "history", tmp_path / "history")).nights()
    assert lost_values([content(path) for path in NIGHTS], [asdict(n) for n in nights]) == []


@pytest.mark.parametrize("path", RESULTS, ids=sample_name)
def test_report_shows_a_stored_result(installed, tmp_path, path):
    result = content(path)
    status = 1 if any(finding["severity"] == "error" for finding in result["findings"]) else 0
    installed.run("mtpcheck", "report", path, "--out", "out", cwd=tmp_path, status=status)
    page = (tmp_path / "out/index.html").read_text()
    names = [finding["rule"] for finding in result["findings"]]
    names += [fault["name"] for fault in result["faults"]]
    assert names
    assert [name for name in names if name not in page] == []


def test_the_stored_baseline_excuses_its_finding(installed, copy_engine, tmp_path):
    scan = ["mtpcheck", "scan", copy_engine(tmp_path, "call-lacks-argument")]
    installed.run(*scan, cwd=tmp_path, status=1)
    installed.run(*scan, "--baseline", STORED / "baseline.json", cwd=tmp_path)


@pytest.mark.parametrize(
    ("law", "fault"),
    [
        ("batch", "logit-bias-not-swapped"),
        ("metadata", "sink-builder-writes-seq-lens"),
        ("decoding", "sink-builder-writes-seq-lens"),
        ("sampling", "verifier-ignores-temperature"),
    ],
)
def test_a_stored_replay_shows_its_finding_again(installed, copy_engine, tmp_path, law, fault):
    """`test_flags.py` replays the stored comparison."""
    replay, engine = STORED / f"replays/{law}-1.json", copy_engine(tmp_path, fault)
    done = installed.run("mtpcheck", "replay", replay, engine, cwd=tmp_path, status=1)
    assert f"{law}/{content(replay)['finding']['rule']}" in done.stdout


def test_a_stored_replay_passes_once_the_bug_is_fixed(installed, tmp_path):
    installed.run(
        "mtpcheck", "replay", STORED / "replays/decoding-1.json", "reference", cwd=tmp_path
    )
