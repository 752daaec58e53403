"""How an engine describes itself: its names, its installation, and where its adapter is.

A spec is plain data. The main process reads it too, so a `spec` module imports no engine.
"""

from dataclasses import dataclass
from typing import Literal

from mtpcheck._internal.results.model import LAWS
from mtpcheck._internal.scenarios.extra_models import ExtraModel

Framework = Literal["torch", "paddle"]


@dataclass(frozen=True, kw_only=True)
class FromWheel:
    """`NAME@RELEASE` installs that release from PyPI, into an environment of its own."""

    distribution: str
    #: A release that messages give as an example.
    example_release: str
    #: What precedes a release's number in its git tag.
    tag_prefix: str = "v"


@dataclass(frozen=True, kw_only=True)
class FromGit:
    """`NAME@COMMIT` exports that commit from a git directory in the cache.

    All commits share one environment, which has the engine's dependencies but not the engine.
    """

    #: The folders of the repository that checks read.
    folders: tuple[str, ...]
    #: The first is the engine's framework.
    requirements: tuple[str, ...]
    #: The framework's build for GPUs, if that is another package, which is not on PyPI.
    gpu_requirement: str | None = None


@dataclass(frozen=True, kw_only=True)
class EngineSpec:
    """Everything that mtpcheck knows of an engine before it imports the engine."""

    #: The name on the command line and in results.
    name: str
    #: The name in prose.
    title: str
    #: The engine's import package.
    package: str
    #: The adapter's `Backend`, as `module:Class`. Only the worker imports it.
    backend: str
    #: The `Dialect` of the engine's OpenAI-compatible server, as `module:Class`, if it has one.
    server_dialect: str | None = None
    laws: tuple[str, ...] = LAWS
    installation: FromWheel | FromGit | None = None
    #: The web address of the engine's repository, for links to its source.
    repository: str | None = None
    #: The folders beside the package whose CUDA sources the adapter interprets.
    kernel_folders: tuple[str, ...] = ()
    #: Whether the engine has no model of its own, so that it gets a tiny one by default.
    needs_checkpoint: bool = False
    #: If the adapter can shrink any architecture that the engine registers, those known to run.
    tiny_architectures: tuple[str, ...] = ()
    #: What `decoding` runs on beside the default model.
    extra_models: tuple[ExtraModel, ...] = ()
    #: The engine arguments, or keys within one, by which a user chooses a drafter. With any of
    #: them, as with `--model`, no extra model runs.
    drafter_arguments: tuple[str, ...] = ("method", "model")
    #: Whether the adapter can run the engine on a GPU.
    gpu: bool = False
    #: The library through which the engine reaches a GPU.
    framework: Framework = "torch"
    #: The size of a tiny model's attention heads on a GPU, if the kernels refuse the usual size.
    gpu_head_size: int | None = None
    #: Whether, on a CPU, workers can be forked from a process that has constructed the backend.
    forks: bool = False
    #: The engine reads settings from the environment variables that begin with these.
    environment_prefixes: tuple[str, ...] = ()
    #: For a backend from an entry point, the path of the package or module that holds it.
    plugin: str | None = None
