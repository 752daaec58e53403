"""Fixtures of all test folders. A real engine is set up in the cache on first use."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

from mtpcheck._internal.commands.faults.definitions import Edit, inject
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install import checkpoints, environments, sources
from mtpcheck._internal.results.result_file import load_run
from mtpcheck._internal.search.draw import without_local_constants


@pytest.fixture(scope="session")
def vllm_python():
    return environments.python_for("vllm@0.29.0")


@pytest.fixture(scope="session")
def fastdeploy_at():
    def export(revision):
        try:
            return sources.git_source("fastdeploy", revision)
        except UsageError as error:
            pytest.skip(f"not run: {error}")

    return export


@pytest.fixture(scope="session")
def fastdeploy_tree(fastdeploy_at):
    return fastdeploy_at("564c78d78")


@pytest.fixture(scope="session")
def fastdeploy_python(fastdeploy_tree):
    return environments.python_for("fastdeploy")


@pytest.fixture(scope="session")
def tiny_model():
    return str(checkpoints.tiny_checkpoint())


@pytest.fixture
def draws_fixed_by_seed():
    """Keeps the modules that other tests have imported from changing what Hypothesis draws."""
    with without_local_constants():
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Two processes take the tests of real engines, so that at most two engines run at a time."""
    for item in items:
        if item.get_closest_marker("engine"):
            # A property's file is the same for all engines, so there the test's name decides.
            name = item.name if item.path.parent.name == "property_tests" else item.path.name
            group = "fastdeploy" if "fastdeploy" in name else "other_engines"
            item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session")
def mtpcheck(tmp_path_factory):
    """Runs the command line in a new process, as a user does."""

    def run(*args, cwd=None):
        command = [sys.executable, "-m", "mtpcheck", *map(str, args)]
        folder = cwd or tmp_path_factory.mktemp("cwd")
        return subprocess.run(command, capture_output=True, text=True, cwd=folder, timeout=1200)

    return run


@pytest.fixture(scope="session")
def checked(mtpcheck, tmp_path_factory):
    """Runs a command that writes a result. Gives the process, with `out` and the loaded `run`."""

    def run(*args):
        out = tmp_path_factory.mktemp("out")
        done = mtpcheck(*args, "--out", out)
        assert (out / "result.json").exists(), done.stderr
        done.out, done.run = out, load_run(out / "result.json")
        done.verdicts = {check.check: check.verdict for check in done.run.checks}
        return done

    return run


@pytest.fixture(scope="session")
def edited(tmp_path_factory):
    """Gives the root of a scratch copy of the reference engine, with (file, old, new) edits."""

    def make(*edits):
        package = Path(importlib.util.find_spec("mtpref").origin).parent
        edits = [edit if isinstance(edit, Edit) else Edit(*edit) for edit in edits]
        return inject(edits, package, tmp_path_factory.mktemp("engine")).parent

    return make
