"""Exports an engine's source tree from git, and keeps it in the cache."""

import io
import tarfile
from functools import partial
from pathlib import Path

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.files import cache_dir
from mtpcheck._internal.install.cache import cache_entry
from mtpcheck._internal.install.git import run_git
from mtpcheck._internal.worker.engines.registry import ENGINES
from mtpcheck._internal.worker.engines.spec import FromGit


def git_directory(engine: str) -> Path:
    """Return where the cache keeps an engine's git history. It may not exist."""
    return cache_dir() / "git" / f"{engine}.git"


def git_source(engine: str, revision: str) -> Path:
    """Export an engine at a commit of its git directory in the cache."""
    spec = ENGINES[engine]
    assert isinstance(spec.installation, FromGit)
    folders = spec.installation.folders
    git_dir = git_directory(engine)
    if not git_dir.is_dir():
        raise UsageError(
            f"{spec.title} is not on PyPI, and there is no git directory at {git_dir}. "
            "Clone or link one there, or name a checkout."
        )
    git = partial(run_git, git_dir, "--git-dir=.")
    try:
        found = git("rev-parse", "--verify", "--end-of-options", f"{revision}^0")
    except UsageError as error:
        raise UsageError(f"{git_dir} has no commit {revision!r}: {error}") from error
    commit = found.decode().strip()

    def export(folder: Path) -> None:
        archive = git("archive", commit, *folders)
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            tar.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
            tar.extractall(folder)

    return cache_entry("sources", f"{engine}-{commit[:9]}", export, commit)


def commit_of_export(folder: Path) -> str:
    """Return the short hash of the commit that `git_source` has exported into a folder."""
    return folder.name.rpartition("-")[2]
