"""What users get: the wheel, the help, the workflows and the action."""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
import yaml

from mtpcheck._internal.cli.compare import _pythons
from mtpcheck._internal.cli.main import make_parser
from mtpcheck._internal.commands.faults.definitions import load_faults

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
PARSER = make_parser()
COMMANDS = next(a for a in PARSER._actions if isinstance(a, argparse._SubParsersAction)).choices


def commands_in(text):
    """The words after `mtpcheck` of each line that is such a command."""
    lines = re.findall(r"^\s*mtpcheck ([a-z]+\b(?:.*\\\n)*.*)", text, re.MULTILINE)
    commands = [re.split(r" [|>] ", line.replace("\\\n", ""))[0] for line in lines]
    return [shlex.split(command, comments=True) for command in commands]


@pytest.mark.parametrize("name", COMMANDS)
def test_the_help_of_each_command_has_examples_that_parse(name):
    examples = commands_in(COMMANDS[name].format_help().partition("\nexamples:\n")[2])
    assert name in [words[0] for words in examples]
    for words in examples:
        PARSER.parse_args(words)


@pytest.mark.parametrize("page", ["ci.md", "backends.md"])
def test_the_commands_in_the_manual_parse(page):
    blocks = re.findall(r"^```\w*\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)
    commands = commands_in("".join(blocks))
    assert commands
    for words in commands:
        PARSER.parse_args(words)


@pytest.fixture
def actionlint():
    if shutil.which("actionlint") is None:
        pytest.skip("not run: actionlint is not on the path")

    def run(*files, text=None):
        command = ["actionlint", "-no-color", *files]
        done = subprocess.run(command, cwd=ROOT, input=text, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    return run


def test_the_workflows_pass_actionlint(actionlint):
    files = sorted((ROOT / ".github/workflows").glob("*.yml"))
    assert len(files) >= 2
    assert actionlint("-config-file", ".github/actionlint.yaml", *files) == (0, "")


def test_the_steps_of_the_action_pass_actionlint(actionlint):
    """It reads only workflows, so the steps are put into one."""
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    outputs = {name: output["value"] for name, output in ACTION["outputs"].items()}
    job = {"runs-on": "ubuntu-latest", "outputs": outputs, "steps": ACTION["runs"]["steps"]}
    text = yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}})
    assert actionlint("-", text=text) == (0, "")
    assert actionlint("-", text=text.replace("inputs.checks", "inputs.check"))[0] == 1


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, ROOT]
    subprocess.run(build, check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """A new environment with the wheel. To save time, it borrows the dependencies from this one."""
    home = tmp_path_factory.mktemp("runner") / "mtpcheck-env"
    venv.create(home, symlinks=True)
    install = ["pip", "install", "--quiet", "--no-deps", "--python", home / "bin/python", wheel]
    subprocess.run([sys.executable, "-m", "uv", "--no-config", "--no-cache", *install], check=True)
    (site,) = home.glob("lib/python*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return home


def outside(**more):
    return {k: v for k, v in os.environ.items() if not k.startswith(("PYTHONP", "PYTEST"))} | more


@pytest.mark.xdist_group("wheel")
def test_the_wheel_has_every_file_of_both_packages_and_the_licence(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    for package in (ROOT / "harness/mtpcheck", ROOT / "reference_impl/mtpref"):
        files = [f for f in package.rglob("*") if f.is_file() and "__pycache__" not in f.parts]
        assert {file.relative_to(package.parent).as_posix() for file in files} <= names
    assert any(name.endswith("licenses/LICENSE") for name in names)


@pytest.mark.xdist_group("wheel")
def test_the_installed_wheel_has_the_plugin(installed, tmp_path):
    command = ["-m", "pytest", "--assert=plain", "--mtpcheck=reference", "mtpcheck::metadata"]
    command = [installed / "bin/python", *command, "--mtpcheck-profile=quick"]
    done = subprocess.run(command, cwd=tmp_path, env=outside(), capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout + done.stderr
    assert f"reference at {installed.resolve()}" in done.stdout


@pytest.mark.xdist_group("wheel")
def test_the_action_fails_on_a_bug_and_takes_inputs_as_text(installed, edited, tmp_path):
    root = edited(*load_faults(["recovery-call-lacks-argument"])[0].edits)
    root = root.rename(tmp_path / "an engine; $(touch run)")
    (step,) = [step for step in ACTION["runs"]["steps"] if step.get("id") == "run"]
    inputs = {name: about["default"] for name, about in ACTION["inputs"].items()}
    inputs |= {"engine": root.name, "checks": "calls,init", "args": "--seed=5\n"}
    given = {f"inputs.{name}": value for name, value in inputs.items()}
    given["steps.install.outputs.libraries"] = ""
    env = {name: given[value.strip("${} ")] for name, value in step["env"].items()}
    files = {name: str(tmp_path / name) for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
    done = subprocess.run(
        ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
        cwd=tmp_path,
        env=outside(**env, **files, RUNNER_TEMP=str(installed.parent)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1, done.stdout + done.stderr
    outputs = dict(line.split("=", 1) for line in (tmp_path / "GITHUB_OUTPUT").read_text().split())
    assert outputs["status"] == "1"
    assert '"seed": 5' in Path(outputs["report"], "result.json").read_text()
    assert "calls/missing-argument" in (tmp_path / "GITHUB_STEP_SUMMARY").read_text()
    assert not (tmp_path / "run").exists()


def test_the_action_tells_a_python_in_a_container_where_its_library_is(tmp_path):
    python = tmp_path / "tool/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text('#!/bin/sh\necho "$LD_LIBRARY_PATH"\nexit 9\n')
    python.chmod(0o755)
    (step,) = [step for step in ACTION["runs"]["steps"] if step.get("id") == "install"]
    output = tmp_path / "output"
    env = outside(OWN_PYTHON=str(python), GITHUB_OUTPUT=str(output), LD_LIBRARY_PATH="cuda")
    done = subprocess.run(["bash", "-ec", step["run"]], env=env, capture_output=True, text=True)
    assert done.stdout == f"cuda:{tmp_path}/tool/lib\n"
    assert output.read_text() == f"libraries={done.stdout}"


@pytest.mark.parametrize(
    ("engines", "pythons"),
    [
        ("fastdeploy@564c78d78 ./vllm", [None, "py"]),
        ("fastdeploy@564c78d78 reference", ["py", None]),
        ("./before ./after", ["py", "py"]),
    ],
)
def test_one_python_of_compare_goes_to_the_engines_that_bring_none(engines, pythons):
    assert _pythons(PARSER.parse_args(["compare", *engines.split(), "--python", "py"])) == pythons
