"""Runs scripts under FastDeploy's Python, such as the one for its own tests of its operators."""

import io
import json
import os
import subprocess
import tarfile
from pathlib import Path

import mtpcheck
from mtpcheck._internal.install.cuda_parser.command import parser_environment
from mtpcheck._internal.install.sources import git_directory

SCRIPTS = Path(__file__).parents[1] / "engines/scripts"


def run_under(python, tree, scratch, *arguments):
    """Give what the script prints. It imports FastDeploy from `tree`."""
    paths = os.pathsep.join(map(str, (Path(mtpcheck.__file__).parents[1], tree)))
    settings = {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1", "TMPDIR": str(scratch)}
    environment = os.environ | parser_environment() | settings
    done = subprocess.run(
        [python, *arguments],
        cwd=scratch,
        env=environment,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def operator_test_outcomes(python, tree, commit, scratch):
    """For each chosen file of the commit, give how many tests `ran`, and those that `failed`."""
    git = ["git", f"--git-dir={git_directory('fastdeploy')}"]
    archive = subprocess.check_output([*git, "archive", f"{commit}:tests/operators"])
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(scratch / "tests")
    script = SCRIPTS / "fastdeploy_operator_tests.py"
    run_under(python, tree, scratch, script, scratch, scratch / "tests")
    return json.loads((scratch / "outcomes.json").read_text())


def problems_in(outcomes):
    """A file has passed only if its tests ran, and called one of our operators."""
    problems = {}
    for name, outcome in outcomes.items():
        if outcome["failed"]:
            problems[name] = next(iter(outcome["failed"].values())).strip().rpartition("\n")[2]
        elif not (outcome["ran"] and outcome["called"]):
            problems[name] = "not run: it called no operator"
    return problems
