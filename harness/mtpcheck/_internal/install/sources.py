"""Exports an engine's source tree from git or from a wheel, and keeps it in the cache."""

import io
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.files import cache_dir
from mtpcheck._internal.install.cache import cache_entry, output_of
from mtpcheck._internal.worker.engines.registry import ENGINES
from mtpcheck._internal.worker.engines.spec import FromGit


def git_directory(engine: str) -> Path:
    """Return where the cache keeps an engine's git history. It may not exist."""
    return cache_dir() / "git" / f"{engine}.git"


def git_source(engine: str, revision: str) -> Path:
    """Export an engine at a commit of its git directory in the cache. The folder's name ends with
    the commit's short hash."""
    spec = ENGINES[engine]
    assert isinstance(spec.installation, FromGit)
    folders = spec.installation.folders
    git_dir = git_directory(engine)
    if not git_dir.is_dir():
        raise UsageError(
            f"{spec.title} is not on PyPI, and there is no git directory at {git_dir}. "
            "Clone or link one there, or name a checkout."
        )
    git = ["git", f"--git-dir={git_dir}"]
    try:
        found = output_of([*git, "rev-parse", "--verify", "--end-of-options", f"{revision}^0"])
    except UsageError as error:
        raise UsageError(f"{git_dir} has no commit {revision!r}: {error}") from error
    commit = found.decode().strip()

    def export(folder: Path) -> None:
        archive = output_of([*git, "archive", commit, *folders])
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            tar.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
            tar.extractall(folder)

    return cache_entry("sources", f"{engine}-{commit[:9]}", export, commit)


def wheel_source(distribution: str, version: str) -> Path:
    """Unpack a release's wheel without installing it."""

    def unpack(folder: Path) -> None:
        download = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
        with tempfile.TemporaryDirectory() as scratch:
            output_of([*download, "--dest", scratch, f"{distribution}=={version}"])
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                # Compiled libraries are most of a wheel's size, and no check reads them.
                wanted = [n for n in wheel.namelist() if not n.endswith((".so", ".cubin"))]
                wheel.extractall(folder, wanted)

    return cache_entry("sources", f"{distribution}-{version}", unpack)
