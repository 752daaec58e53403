"""A revision has its own kernels, and its results are cached by them too."""

import pytest

from mtpcheck._internal.commands.gate.revision import revision_of
from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.worker.engines.registry import ENGINES
from mtpcheck_testkit.git_history import Repo

KERNELS = "custom_ops/gpu_ops"


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("MTPCHECK_CACHE", str(tmp_path_factory.mktemp("cache")))


def checkout_in(folder):
    (folder / "fastdeploy").mkdir(parents=True)
    (folder / "fastdeploy/__init__.py").touch()
    return Repo(folder), Engine(ENGINES["fastdeploy"], folder / "fastdeploy", "", EngineChoice())


@pytest.mark.parametrize("name", ["step.cu", "helper.h", "table.inl"])
def test_a_change_to_a_kernels_file_makes_another_revision(tmp_path, name):
    repo, engine = checkout_in(tmp_path)
    (tmp_path / KERNELS).mkdir(parents=True)
    for text in ("int a;", "int b;"):
        (tmp_path / KERNELS / name).write_text(text)
        repo.commit()
    (tmp_path / KERNELS / name).write_text("int c;")
    first, second = revision_of(engine, "HEAD~"), revision_of(engine, "HEAD")
    assert first.code != second.code
    texts = [(revision.engine.root / KERNELS / name).read_text() for revision in (first, second)]
    assert (texts, second.borrowed_kernels) == (["int a;", "int b;"], ())


def test_linked_kernels_are_named_and_count_by_their_content(tmp_path):
    repo, engine = checkout_in(tmp_path / "checkout")
    (tmp_path / KERNELS).mkdir(parents=True)
    (repo.path / "custom_ops").symlink_to(tmp_path / "custom_ops")
    repo.commit()
    revisions = []
    for text in ("int a;", "int b;"):
        (tmp_path / KERNELS / "step.cu").write_text(text)
        revisions.append(revision_of(engine, "HEAD"))
    assert revisions[0].code != revisions[1].code
    assert revisions[0].borrowed_kernels == (KERNELS,)
