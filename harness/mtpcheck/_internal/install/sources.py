"""Engines' source trees, kept in the cache."""

import io
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.files import cache_dir
from mtpcheck._internal.install.cache import entry, output_of


def fastdeploy_source(revision: str) -> Path:
    """FastDeploy's package and operator declarations at a commit of the cached git directory."""
    git_dir = cache_dir() / "git" / "fastdeploy.git"
    if not git_dir.is_dir():
        raise UsageError(
            f"FastDeploy is not on PyPI, and there is no git directory at {git_dir}. "
            "Clone or link one there, or name a checkout."
        )
    git = ["git", f"--git-dir={git_dir}"]
    try:
        found = output_of([*git, "rev-parse", "--verify", "--end-of-options", f"{revision}^0"])
    except UsageError as error:
        raise UsageError(f"{git_dir} has no commit {revision!r}: {error}") from error
    commit = found.decode().strip()

    def export(folder: Path) -> None:
        archive = output_of([*git, "archive", commit, "fastdeploy", "custom_ops"])
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            tar.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
            tar.extractall(folder)

    return entry("sources", f"fastdeploy-{commit[:9]}", export, commit)


def wheel_source(distribution: str, version: str) -> Path:
    """A release's wheel, unpacked and not installed."""

    def unpack(folder: Path) -> None:
        download = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
        with tempfile.TemporaryDirectory() as scratch:
            output_of([*download, "--dest", scratch, f"{distribution}=={version}"])
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                # Compiled libraries are most of a wheel's size, and no check reads them.
                wanted = [n for n in wheel.namelist() if not n.endswith((".so", ".cubin"))]
                wheel.extractall(folder, wanted)

    return entry("sources", f"{distribution}-{version}", unpack)
