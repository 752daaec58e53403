"""A virtual environment for each engine, made from PyPI and kept in the cache."""

import os
import sys
import venv
from collections.abc import Sequence
from pathlib import Path

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.cache import entry, output_of

# What FastDeploy's Python imports on a CPU. FastDeploy itself is not on PyPI.
_FASTDEPLOY_NEEDS = (
    "paddlepaddle==3.3.1",
    "paddleformers==1.2.0",
    "aiohttp",
    "crcmod",
    "decord; sys_platform == 'linux' and platform_machine == 'x86_64'",  # its only wheel for 3.10+
    "fastapi",
    "moviepy",
    "msgspec",
    "nvidia-ml-py",
    "openai",
    "opentelemetry-api",
    "opentelemetry-sdk",
    "partial-json-parser",
    "pip",
    "prometheus-client",
    "pyzmq",
    "redis",
    "setuptools",
    "uvicorn",
)


def python_for(engine: str) -> Path:
    """The interpreter for `vllm@RELEASE` or for `fastdeploy`, at whatever commit."""
    name, _, release = engine.partition("@")
    if name == "fastdeploy":
        return fastdeploy_python()
    if name == "vllm" and release:
        return vllm_python(release)
    raise UsageError(f"cannot set up {engine!r}: name vllm@RELEASE (vllm@0.29.0) or fastdeploy")


def vllm_python(version: str) -> Path:
    """The interpreter of an environment that holds this release of vLLM."""
    return _environment(f"vllm-{version}", [f"vllm=={version}"])


def fastdeploy_python() -> Path:
    """The interpreter of an environment in which a FastDeploy checkout imports."""
    return _environment("fastdeploy", _FASTDEPLOY_NEEDS)


def _environment(name: str, requirements: Sequence[str]) -> Path:
    def install(folder: Path) -> None:
        print(f"Installing {requirements[0]} into {folder}; this takes minutes.", file=sys.stderr)
        python = folder / "bin" / "python"
        if not python.exists():
            venv.create(folder, symlinks=True)
        env = dict(os.environ)
        if index := env.get("PIP_INDEX_URL"):  # uv does not read pip's settings
            env.setdefault("UV_DEFAULT_INDEX", index)
        uv = [sys.executable, "-m", "uv", "--no-config", "pip", "install"]
        output_of([*uv, "--python", python, *requirements], env)

    return entry("envs", name, install, "\n".join(requirements)) / "bin" / "python"
