"""Warnings of a kind that is seldom real are counted, and shown on request."""

import json

import pytest

from mtpcheck._internal.results.baseline import apply_baseline, load_baseline
from mtpcheck._internal.static.scan import scan


@pytest.fixture(autouse=True)
def one_doubtful_warning(project):
    project.write("""
        def add(request, wave): ...
        def stop(): ...
        def dispatch(kind):
            {"add": add, "stop": stop}[kind]()
    """)


def test_a_hidden_warning_is_counted_and_the_flag_shows_it(command):
    status, output, _ = command(".")
    assert (status, "warning[" in output) == (0, False)
    assert "1 hidden (see --all-warnings)" in output
    assert "warning[calls/missing-argument] main.py:4" in command(".", "--all-warnings")[1]


def test_a_setting_shows_it_too(project, command):
    (project.root / "pyproject.toml").write_text("[tool.mtpcheck]\nall-warnings = true\n")
    assert "warning[calls/missing-argument]" in command(".")[1]


def test_a_baseline_still_matches_it_and_an_update_keeps_it(project, command):
    command(".", "--all-warnings", "--baseline", "known.json", "--update-baseline")
    command(".", "--baseline", "known.json", "--update-baseline")
    result = json.loads(command(".", "--baseline", "known.json", "--format", "json")[1])
    assert [finding["known"] for finding in result["findings"]] == [True]
    assert result["gate"]["fixed"] == []


def test_a_run_that_hides_it_does_not_call_it_fixed(project, command):
    command(".", "--all-warnings", "--baseline", "known.json", "--update-baseline")
    entries = load_baseline(project.root / "known.json")
    gate = apply_baseline(scan([project.root], ["calls"]), entries).gate
    assert (len(gate.fixed), len(gate.not_rechecked)) == (0, 1)
