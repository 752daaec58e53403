"""A git repository with a made-up history, and `mtpcheck bisect` run on it."""

from types import SimpleNamespace

import pytest

from mtpcheck._internal.cli.main import main
from mtpcheck_testkit.git_history import CALLEE, Repo, caller


@pytest.fixture
def repo(tmp_path):
    """A repository with one commit, tagged `good`, in which `pkg/user.py` calls `pkg/lib.py`."""
    (tmp_path / "repo").mkdir()
    repo = Repo(tmp_path / "repo")
    repo.commit("start", __init__="", lib=CALLEE, user=caller())
    repo.git("tag", "good")
    return repo


@pytest.fixture
def bisect(capsys):
    """Runs the command on a repository. Gives its `status` and `output`."""

    def run(repo, *args):
        status = main(["bisect", *map(str, args), "--repo", str(repo.path)])
        return SimpleNamespace(status=status, output="".join(capsys.readouterr()))

    return run
