"""The wheel's pytest plugin, with every released option, ini key, marker and fixture."""

import json
import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.xdist_group("wheel")

STORED = Path(__file__).parents[1] / "stored/1"
PYTEST = ("python", "-m", "pytest", "--assert=plain", "--strict-markers", "--strict-config")
#: The stored baseline lists the engine's one bug, so the check passes only if it is read.
SETTINGS = {
    "python": "python",
    "checks": "calls",
    "profile": "quick",
    "model": "model",
    "device": "cpu",
    "allow-skip": "calls",
    "seed": "5",
    "baseline": "baseline.json",
    "out": "out",
    "timeout": "120",
}


@pytest.fixture
def project(copy_engine, tmp_path):
    """An engine's repository, with a call that lacks an argument."""
    shutil.copy(STORED / "baseline.json", tmp_path)
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text("{}")
    return copy_engine(tmp_path, "call-lacks-argument")


def assert_settings_were_used(project):
    result = json.loads((project / "out/calls/result.json").read_text())
    assert (result["seed"], result["profile"], result["allowed_skips"]) == (5, "quick", ["calls"])
    assert result["engine"]["args"] == ["block_size=8"]
    assert [finding["severity"] for finding in result["findings"]] == ["warning"]


def test_a_law_runs_on_the_wheels_reference_engine(installed, tmp_path):
    options = ["--mtpcheck=reference", "mtpcheck::metadata", "--mtpcheck-profile=quick"]
    done = installed.run(*PYTEST, *options, "-m", "mtpcheck and mtpcheck_law", cwd=tmp_path)
    assert "1 passed" in done.stdout
    assert f"reference at {installed.home}" in done.stdout


def test_a_bug_fails_the_test_of_its_check(installed, project):
    done = installed.run(*PYTEST, "--mtpcheck=.", "-m", "mtpcheck_source", cwd=project, status=1)
    assert "FAILED mtpcheck::calls" in done.stdout
    assert "1 failed, 2 passed" in done.stdout


def test_the_options_are_obeyed(installed, project):
    options = [f"--mtpcheck-{name}={value}" for name, value in SETTINGS.items()]
    options += ["--mtpcheck=.", "--mtpcheck-engine-arg=block_size=8"]
    assert "1 passed" in installed.run(*PYTEST, *options, cwd=project).stdout
    assert_settings_were_used(project)


def test_the_ini_keys_are_obeyed(installed, project):
    lines = [f"mtpcheck_{name.replace('-', '_')} = {value}" for name, value in SETTINGS.items()]
    lines += ["mtpcheck = .", "mtpcheck_engine_args = block_size=8"]
    (project / "pytest.ini").write_text("\n".join(["[pytest]", *lines]))
    assert "1 passed" in installed.run(*PYTEST, cwd=project).stdout
    assert_settings_were_used(project)


def test_the_metadata_guard_fixture_fails_a_test_that_writes(installed, tmp_path):
    (tmp_path / "test_builder.py").write_text(
        "def test_build(metadata_guard):\n"
        "    common = {'max_seq_len': 3}\n"
        "    with metadata_guard(drafter=common):\n"
        "        common['max_seq_len'] = 7\n"
    )
    done = installed.run(*PYTEST, cwd=tmp_path, status=1)
    assert "SharedMetadataError" in done.stdout
    assert "drafter.max_seq_len" in done.stdout
