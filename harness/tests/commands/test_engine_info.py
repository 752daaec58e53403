"""The commit and remote of an engine."""

import subprocess

import pytest

from mtpcheck._internal.commands.engine_info import describe_engine, web_address
from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.worker.engines.registry import ENGINES


@pytest.mark.parametrize(
    ("remote", "address"),
    [
        ("https://example.org/team/engine.git", "https://example.org/team/engine"),
        ("https://ci:to@ken@example.org:8443/a/b/c/", "https://example.org:8443/a/b/c"),
        ("git@example.org:team/engine.git", "https://example.org/team/engine"),
        ("ssh://git@example.org:22/team/engine", "https://example.org/team/engine"),
        ("/srv/git/engine.git", None),
        ("https://example.org/engine?token=1", None),
    ],
)
def test_a_remote_becomes_an_address_without_credentials(remote, address):
    assert web_address(remote) == address


def git(checkout, *arguments):
    command = ["git", "-C", checkout, "-c", "user.name=t", "-c", "user.email=t@example.org"]
    return subprocess.check_output([*command, *arguments], text=True).strip()


def describe(checkout, folder):
    engine = Engine(ENGINES["vllm"], checkout / folder / "vllm", "python", EngineChoice(folder))
    return describe_engine(WorkerPool(engine, checkout / "worker.log"))


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A checkout with a tracked and edited package in `src`, and an untracked one in `env`."""
    root = tmp_path_factory.mktemp("checkout")
    for name in ("src/vllm/__init__.py", "src/vllm/a.py", "env/vllm/__init__.py"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    git(root, "init", "-q")
    git(root, "remote", "add", "origin", "git@example.org:team/engine.git")
    git(root, "add", "src")
    git(root, "commit", "-qm", "Start")
    (root / "src/vllm/a.py").write_text("edited = True\n")
    (root / "src/vllm/b.py").touch()
    return root


def test_a_tracked_package_has_the_commit_and_remote_of_its_checkout(checkout):
    info = describe(checkout, "src")
    assert (info.commit, info.folder) == (git(checkout, "rev-parse", "HEAD"), "src/")
    assert info.remote == "https://example.org/team/engine"


def test_changed_and_new_files_are_listed_as_edited(checkout):
    assert describe(checkout, "src").edited == ("vllm/a.py", "vllm/b.py")


def test_an_untracked_package_inside_a_checkout_has_no_commit(checkout):
    info = describe(checkout, "env")
    assert (info.commit, info.remote) == (None, None)
