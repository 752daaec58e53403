"""The commit and remote of an engine."""

import subprocess

import pytest

from mtpcheck._internal.commands.engine_info import describe, web_address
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


def test_only_a_tracked_package_has_the_commit_of_the_checkout_around_it(tmp_path):
    def git(*words):
        command = ["git", "-C", tmp_path, "-c", "user.name=t", "-c", "user.email=t@example.org"]
        return subprocess.check_output([*command, *words], text=True).strip()

    def origin(folder):
        engine = Engine(ENGINES["vllm"], tmp_path / folder / "vllm", "python", EngineChoice(folder))
        return describe(WorkerPool(engine, tmp_path / "worker.log"))

    for name in ("src/vllm/__init__.py", "src/vllm/a.py", "env/vllm/__init__.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    git("init", "-q")
    git("remote", "add", "origin", "git@example.org:team/engine.git")
    git("add", "src")
    git("commit", "-qm", "Start")
    (tmp_path / "src/vllm/a.py").write_text("edited = True\n")
    (tmp_path / "src/vllm/b.py").touch()
    info = origin("src")
    assert (info.commit, info.folder) == (git("rev-parse", "HEAD"), "src/")
    assert info.remote == "https://example.org/team/engine"
    assert info.edited == ("vllm/a.py", "vllm/b.py")
    assert (origin("env").commit, origin("env").remote) == (None, None)
