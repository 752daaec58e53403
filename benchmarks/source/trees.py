"""The source trees that the benchmarks read."""

from dataclasses import dataclass
from pathlib import Path

from mtpcheck._internal.install.sources import git_source, wheel_source


@dataclass(frozen=True)
class Tree:
    """A package under a root folder."""

    title: str
    root: Path
    package: str
    core: tuple[str, ...]  # the speculative decoding and worker folders


def fastdeploy(revision: str = "564c78d78") -> Tree:
    core = ("fastdeploy/spec_decode", "fastdeploy/worker")
    return Tree(f"FastDeploy {revision}", git_source("fastdeploy", revision), "fastdeploy", core)


def vllm() -> Tree:
    core = ("vllm/v1/spec_decode", "vllm/v1/worker")
    return Tree("vLLM 0.35.0", wheel_source("vllm", "0.35.0"), "vllm", core)


def sglang() -> Tree:
    core = ("sglang/srt/speculative", "sglang/srt/model_executor")
    return Tree("SGLang 1.0.1", wheel_source("sglang", "1.0.1"), "sglang", core)
