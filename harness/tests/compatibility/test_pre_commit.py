"""Each hook of `.pre-commit-hooks.yaml`, run by pre-commit, fails on a bug and passes its fix."""

import os
import shutil
import sysconfig
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

pytestmark = pytest.mark.xdist_group("wheel")

ROOT = Path(__file__).parents[3]
HOOKS = [hook["id"] for hook in yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())]
# pre-commit installs a hook's repository with `pip install .`. This build backend hands pip the
# wheel that is already built, so the tests need neither a second build nor a package index.
PYPROJECT = """[build-system]
requires = []
build-backend = "prebuilt"
backend-path = ["."]
"""
BUILD_BACKEND = """import os, shutil
def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    return os.path.basename(shutil.copy({wheel!r}, wheel_directory))
"""


@pytest.fixture(scope="module")
def pre_commit():
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    program = shutil.which("pre-commit", path=path)
    if program is None:
        pytest.skip("not run: pre-commit is not installed")
    return program


@pytest.fixture(scope="module")
def run_hook(pre_commit, wheel, installed, commit_all, tmp_path_factory):
    """Returns a function that runs a hook on the staged files of a project."""
    folder = tmp_path_factory.mktemp("pre-commit")
    repo, store, config = folder / "mtpcheck", folder / "store", folder / "config.yaml"
    repo.mkdir()
    shutil.copy(ROOT / ".pre-commit-hooks.yaml", repo)
    (repo / "pyproject.toml").write_text(PYPROJECT)
    (repo / "prebuilt.py").write_text(BUILD_BACKEND.format(wheel=str(wheel)))
    hooks = [{"id": hook} for hook in HOOKS]
    source = {"repo": str(repo), "rev": commit_all(repo, "Release"), "hooks": hooks}
    config.write_text(yaml.safe_dump({"repos": [source]}))
    variables = {
        "PRE_COMMIT_HOME": store,
        "VIRTUALENV_OVERRIDE_APP_DATA": folder / "virtualenv",
        "VIRTUALENV_NO_PERIODIC_UPDATE": 1,
    }

    # pre-commit makes an environment of its own, which gets the dependencies as the wheel's does.
    install = [pre_commit, "install-hooks", "--config", config]
    installed.run(*install, cwd=repo, PIP_NO_DEPS=1, PIP_NO_INDEX=1, **variables)
    (home,) = store.glob("repo*/py_env-*")
    assert (home / "bin/mtpcheck").exists()
    replace(installed, home=home).borrow_dependencies()

    def run(hook, project, status):
        installed.run("git", "add", "--all", cwd=project)
        command = [pre_commit, "run", hook, "--config", config]
        return installed.run(*command, cwd=project, status=status, **variables).stdout

    return run


@pytest.fixture
def project(commit_all, tmp_path):
    """A repository in which a changed signature breaks a call in a file that is not changed."""
    (tmp_path / "drafter.py").write_text("def propose(batch): ...\n")
    (tmp_path / "runner.py").write_text("from drafter import propose\npropose([])\n")
    commit_all(tmp_path, "Add the engine")
    (tmp_path / "drafter.py").write_text("def propose(batch, count): ...\n")
    return tmp_path


@pytest.mark.parametrize("hook", HOOKS)
def test_the_hook_fails_on_a_bug(run_hook, project, hook):
    assert "error[calls/missing-argument] runner.py:2" in run_hook(hook, project, status=1)


@pytest.mark.parametrize("hook", HOOKS)
def test_the_hook_passes_the_fix(run_hook, project, hook):
    (project / "runner.py").write_text("from drafter import propose\npropose([], 2)\n")
    assert "Passed" in run_hook(hook, project, status=0)  # A skipped hook exits with 0 too.
