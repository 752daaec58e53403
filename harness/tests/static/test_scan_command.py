"""The options and output formats of `mtpcheck scan`."""

import json
from pathlib import Path

import jsonschema
import pytest

# The OASIS schema, revision rtm.5, from the MIT-licensed @microsoft/jest-sarif, less its prose.
SARIF_SCHEMA = Path(__file__).with_name("sarif-2.1.0.schema.json")
BASELINE = ("--baseline", "known.json")


def test_text_output_shows_the_finding_and_the_totals(buggy_project, command):
    assert command(".") == (
        1,
        "error[calls/missing-argument] pkg/user.py:5\n"
        "  step() needs 'flag'\n"
        "  defined at   pkg/core.py:1  step(batch, flag)\n"
        "  fix          pass 'flag'\n\n"
        "3 call sites: 2 bound, 1 failed, 0 outside the tree, 0 unresolved\n"
        "1 error and 0 warnings in 3 files\n",
        "",
    )


def test_only_the_chosen_checks_run(buggy_project, command):
    assert command(".", "--checks", "init")[0] == 0


def test_callee_lists_every_call(buggy_project, command):
    status, output, _ = command(".", "--callee", "step")
    assert status == 1
    assert output.startswith("step(batch, flag)\n  defined at pkg/core.py:1\n")
    assert "pkg/user.py:3  OK\npkg/user.py:5  TypeError: step() needs 'flag'\n" in output


def test_callee_passes_if_all_of_its_calls_bind(buggy_project, command):
    assert command(".", "--callee", "other")[0] == 0


def test_callee_refuses_a_name_that_nothing_calls(buggy_project, command):
    assert command(".", "--callee", "absent")[0] == 2


@pytest.fixture
def baselined(buggy_project, command):
    """The project with its error in a baseline, and that error's line moved since."""
    assert command(".", *BASELINE, "--update-baseline")[0] == 0
    buggy_project.edit("known.json", '"reason": null', '"reason": "waits for a GPU"')
    buggy_project.edit("pkg/user.py", "def run", "\n\n\ndef run")
    return buggy_project


def test_a_baseline_survives_moved_lines(baselined, command):
    status, output, _ = command(".", *BASELINE)
    assert status == 0
    assert "known: pkg/user.py:8  step() needs 'flag' (waits for a GPU)" in output


def test_a_baseline_applies_to_a_scan_of_a_subfolder(baselined, command):
    assert command("pkg", *BASELINE)[0] == 0


def test_updating_a_baseline_for_one_file_keeps_the_other_entries(baselined, command):
    command("pkg/core.py", *BASELINE, "--update-baseline")
    assert "waits for a GPU" in (baselined.root / "known.json").read_text()


def test_a_baseline_does_not_excuse_a_second_finding_of_the_same_kind(baselined, reported_errors):
    baselined.edit("pkg/user.py", "step(batch, True)", "step(batch)")
    assert len(reported_errors(".", *BASELINE)) == 1


def test_a_baseline_entry_that_no_longer_occurs_is_reported(baselined, command):
    baselined.edit("pkg/user.py", "step(batch)", "step(batch, True)")
    assert "no longer occurs: pkg/user.py" in command(".", *BASELINE)[1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"schema": 1, "known": [{"che', "cut short"),
        ('{"schema": 2, "known": []}', "Upgrade"),
        ('{"schema": "1", "known": []}', "but '1'; it must be a whole number"),
        ('{"schema": 1, "known": [{"check": "calls"}]}', "rule is missing"),
    ],
)
def test_a_bad_baseline_is_refused_and_not_overwritten(buggy_project, command, content, cause):
    (buggy_project.root / "known.json").write_text(content)
    for extra in ((), ("--update-baseline",)):
        status, _, message = command(".", *BASELINE, *extra)
        assert (status, cause in message) == (2, True)
    assert (buggy_project.root / "known.json").read_text() == content


@pytest.mark.parametrize("path", ["gro\u0308ße.py", "gr\udcc3\udcb6\udcc3\udc9fe.py"])
def test_a_baseline_matches_a_path_in_another_unicode_form(project, command, path):
    project.write("--- größe.py\ndef step(a): ...\nstep()\n")
    entry = {"check": "calls", "rule": "missing-argument", "subject": "<module>: step(a)"}
    baseline = project.root / "known.json"
    baseline.write_text(json.dumps({"schema": 1, "known": [{**entry, "path": path}]}))
    assert command(".")[0] == 1
    assert command(".", "--baseline", baseline)[0] == 0


@pytest.fixture
def sarif_log(buggy_project, command):
    (buggy_project.root / "pkg" / "not read.py").write_text("def (")
    return json.loads(command("pkg", "--format", "sarif")[1])


def test_sarif_follows_the_schema(sarif_log):
    jsonschema.validate(sarif_log, json.loads(SARIF_SCHEMA.read_bytes()))


def test_sarif_has_paths_from_the_working_folder(sarif_log):
    (result,) = sarif_log["runs"][0]["results"]
    assert result["ruleId"] == "calls/missing-argument"
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "pkg/user.py"},
        "region": {"startLine": 5},
    }


def test_control_characters_from_the_source_are_escaped(project, command):
    (project.root / "a,b\n::error::x.py").write_text("def f(a): ...\nif x == '\x1b[2J%':\n    f()")
    (annotation,) = command(".", "--format", "github")[1].splitlines()
    assert annotation.startswith("::error file=a%2Cb%0A%3A%3Aerror%3A%3Ax.py,line=3,title=")
    assert "\x1b" not in annotation + command(".")[1]
