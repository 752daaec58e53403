"""The GitHub action's `run` step, with the wheel in place of what its `install` step installs."""

import json
from pathlib import Path

import pytest
import yaml

pytestmark = pytest.mark.xdist_group("wheel")

ACTION = yaml.safe_load((Path(__file__).parents[3] / "action.yml").read_text())


@pytest.fixture(scope="module")
def workspace(installed, copy_engine, tmp_path_factory):
    """The job's folder after the step has failed on an engine whose name looks like shell code."""
    folder = tmp_path_factory.mktemp("workspace")
    engine = copy_engine(folder / "an engine; $(touch run)", "call-lacks-argument")
    (step,) = [step for step in ACTION["runs"]["steps"] if step.get("id") == "run"]
    inputs = {name: spec["default"] for name, spec in ACTION["inputs"].items()}
    inputs |= {"engine": engine.name, "checks": "calls,init", "args": "--seed=5\n"}
    context = {f"inputs.{name}": value for name, value in inputs.items()}
    context |= {"steps.install.outputs.libraries": "", "steps.base.outputs.commit": ""}
    variables = {name: context[value.strip("${} ")] for name, value in step["env"].items()}
    variables |= {name: folder / name for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
    shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
    installed.run(*shell, cwd=folder, status=1, RUNNER_TEMP=installed.home.parent, **variables)
    return folder


@pytest.fixture
def outputs(workspace):
    return dict(line.split("=", 1) for line in (workspace / "GITHUB_OUTPUT").read_text().split())


def test_the_exit_status_is_an_output(outputs):
    assert outputs["status"] == "1"


def test_further_arguments_reach_the_run_in_the_report_folder(outputs):
    assert json.loads(Path(outputs["report"], "result.json").read_text())["seed"] == 5


def test_the_finding_is_in_the_jobs_summary(workspace):
    assert "calls/missing-argument" in (workspace / "GITHUB_STEP_SUMMARY").read_text()


def test_the_finding_is_annotated(installed, workspace, outputs):
    (step,) = [step for step in ACTION["runs"]["steps"] if step.get("id") == "annotate"]
    variables = {"REPORT": outputs["report"], "LIBRARIES": "", "RUNNER_TEMP": installed.home.parent}
    done = installed.run("bash", "-eo", "pipefail", "-c", step["run"], cwd=workspace, **variables)
    assert done.stdout.startswith("::error file=mtpref/")


def test_an_input_is_not_run_as_shell_code(workspace):
    assert not (workspace / "run").exists()
