"""The source trees that the benchmarks read."""

import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

from mtpcheck._internal.install.cache import cache_entry, output_of
from mtpcheck._internal.install.sources import git_directory


@dataclass(frozen=True)
class Tree:
    """A package under a root folder."""

    title: str
    root: Path
    package: str
    core: tuple[str, ...]  # the speculative decoding and worker folders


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


def fastdeploy_checkout(revision: str) -> Path:
    """All of FastDeploy's Python and C++ at a commit, with its tests, as a user would scan it."""
    git = ["git", f"--git-dir={git_directory('fastdeploy')}"]

    def export(folder: Path) -> None:
        archive = subprocess.run([*git, "archive", revision], check=True, capture_output=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)

    return cache_entry("sources", f"fastdeploy-whole-{revision}", export)


def fastdeploy(revision: str = "564c78d78") -> Tree:
    core = ("fastdeploy/spec_decode", "fastdeploy/worker")
    return Tree(f"FastDeploy {revision}", fastdeploy_checkout(revision), "fastdeploy", core)


def vllm(version: str = "0.35.0") -> Tree:
    core = ("vllm/v1/spec_decode", "vllm/v1/worker")
    return Tree(f"vLLM {version}", wheel_source("vllm", version), "vllm", core)


def sglang() -> Tree:
    core = ("sglang/srt/speculative", "sglang/srt/model_executor")
    return Tree("SGLang 1.0.1", wheel_source("sglang", "1.0.1"), "sglang", core)


def unseen() -> list[Tree]:
    """Two large projects that were first scanned when the rules were finished."""
    return [
        Tree("Paddle 3.3.1", wheel_source("paddlepaddle", "3.3.1"), "paddle", ()),
        Tree("ModelScope 1.40.2", wheel_source("modelscope", "1.40.2"), "modelscope", ()),
    ]
