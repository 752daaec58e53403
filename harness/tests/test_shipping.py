"""The commands in the help parse, and the workflows and the action are valid.

The tests that need the wheel are in `compatibility/`.
"""

import argparse
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from mtpcheck._internal.cli.main import make_parser
from mtpcheck_testkit.commands import commands_in

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
PARSER = make_parser()
COMMANDS = next(a for a in PARSER._actions if isinstance(a, argparse._SubParsersAction)).choices


@pytest.mark.parametrize("name", COMMANDS)
def test_the_help_of_each_command_has_examples_that_parse(name):
    examples = commands_in(COMMANDS[name].format_help().partition("\nexamples:\n")[2])
    assert name in [words[0] for words in examples]
    for words in examples:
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
    """actionlint reads only workflows, so the test wraps the steps in one."""
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    outputs = {name: output["value"] for name, output in ACTION["outputs"].items()}
    job = {"runs-on": "ubuntu-latest", "outputs": outputs, "steps": ACTION["runs"]["steps"]}
    text = yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}})
    assert actionlint("-", text=text) == (0, "")
    assert actionlint("-", text=text.replace("inputs.checks", "inputs.check"))[0] == 1


def test_the_action_sets_the_library_path_for_a_python_outside_the_tool_cache(tmp_path):
    python = tmp_path / "tool/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text('#!/bin/sh\necho "$LD_LIBRARY_PATH"\nexit 9\n')
    python.chmod(0o755)
    (step,) = [step for step in ACTION["runs"]["steps"] if step.get("id") == "install"]
    output = tmp_path / "output"
    env = dict(
        os.environ, OWN_PYTHON=str(python), GITHUB_OUTPUT=str(output), LD_LIBRARY_PATH="cuda"
    )
    done = subprocess.run(["bash", "-ec", step["run"]], env=env, capture_output=True, text=True)
    assert done.stdout == f"cuda:{tmp_path}/tool/lib\n"
    assert output.read_text() == f"libraries={done.stdout}"
