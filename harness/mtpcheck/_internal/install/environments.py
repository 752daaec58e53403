"""Makes a virtual environment for each engine from PyPI, and keeps it in the cache."""

import hashlib
import os
import re
import sys
import venv
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.files import cache_dir
from mtpcheck._internal.install.cache import cache_entry, output_of, recipe_of
from mtpcheck._internal.worker.engines.registry import ENGINES
from mtpcheck._internal.worker.engines.spec import EngineSpec, FromGit, FromWheel

_SECTION = "envs"
_PYTHON = "bin/python"


def environments_folder() -> Path:
    return cache_dir() / _SECTION


def python_for(engine: str) -> Path:
    """Return the interpreter for `NAME` or `NAME@VERSION`, and install it if need be."""
    name, _, version = engine.partition("@")
    installation = ENGINES[name].installation if name in ENGINES else None
    if isinstance(installation, FromGit):
        return _environment(name, installation.requirements)
    if isinstance(installation, FromWheel) and version:
        return _environment(f"{name}-{version}", [f"{installation.distribution}=={version}"])
    forms = [
        f"{setup_name(spec)} ({spec.name}@{spec.installation.example_release})"
        if isinstance(spec.installation, FromWheel)
        else setup_name(spec)
        for spec in ENGINES.values()
        if spec.installation
    ]
    raise UsageError(f"cannot set up {engine!r}: name {' or '.join(forms)}")


def gpu_python_for(engine: str, index: str | None) -> Path:
    """Like `python_for`, for a run on a GPU. `index` has the framework's build for GPUs."""
    name = engine.partition("@")[0]
    installation = ENGINES[name].installation if name in ENGINES else None
    if isinstance(installation, FromGit) and installation.gpu_requirement:
        requirements = [installation.gpu_requirement, *installation.requirements[1:]]
        return _gpu_environment(name, requirements, index)
    if installation and index is not None:
        raise UsageError(f"{name}'s usual environment runs on a GPU too; leave out --index")
    return python_for(engine)


def setup_name(spec: EngineSpec) -> str:
    """Return the argument that `mtpcheck setup` takes for an engine that it can install."""
    return f"{spec.name}@RELEASE" if isinstance(spec.installation, FromWheel) else spec.name


def _environment(name: str, requirements: Sequence[str]) -> Path:
    def install(folder: Path) -> None:
        _create(folder, requirements[0])
        _install(folder, requirements)

    return cache_entry(_SECTION, name, install, "\n".join(requirements)) / _PYTHON


def _gpu_environment(engine: str, requirements: Sequence[str], index: str | None) -> Path:
    """The first requirement comes from `index`. Once it is installed, `index` may be left out."""
    name, listed = f"gpu-{engine}", "\n".join(requirements)
    package = requirements[0].partition("=")[0]
    if index is None:
        if (recipe_of(_SECTION, name) or "").rpartition("\n")[0] == listed:
            return environments_folder() / name / _PYTHON
        raise UsageError(
            f"{requirements[0]} is not on PyPI. Give --index the package index that has the build "
            "for your version of CUDA; the framework's own guide to installing lists them."
        )
    address = _address_of(index)

    def install(folder: Path) -> None:
        _create(folder, requirements[0])
        # Another index has another build of the same version. A failed command is shown to the
        # user, so an address that may hold a password is not among its arguments.
        _install(folder, ["--reinstall-package", package, requirements[0]], UV_INDEX=address)
        _install(folder, requirements[1:])

    without_password = re.sub(r"//[^/]*@", "//", address).rstrip("/")  # It may change.
    recipe = f"{listed}\n{hashlib.sha256(without_password.encode()).hexdigest()}"
    return cache_entry(_SECTION, name, install, recipe) / _PYTHON


def _address_of(index: str) -> str:
    if re.fullmatch(r"(https?://[^\s/]|file://)\S+", index):
        return index
    with suppress(OSError, RuntimeError):  # The name is too long, or has an unknown user's ~.
        if index and (folder := Path(index).expanduser()).is_dir():
            return folder.resolve().as_uri()
    raise UsageError("--index is neither an http, https or file URL, nor a folder")


def _create(folder: Path, first_requirement: str) -> None:
    print(f"Installing {first_requirement} into {folder}; this takes minutes.", file=sys.stderr)
    if not (folder / _PYTHON).exists():
        venv.create(folder, symlinks=True)


def _install(folder: Path, arguments: Sequence[str], **variables: str) -> None:
    env = os.environ | variables
    if index := env.get("PIP_INDEX_URL"):  # uv does not read pip's settings.
        env.setdefault("UV_DEFAULT_INDEX", index)
    uv = [sys.executable, "-m", "uv", "--no-config", "pip", "install"]
    output_of([*uv, "--python", folder / _PYTHON, *arguments], env)
