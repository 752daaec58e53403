"""Makes a virtual environment for each engine from PyPI, and keeps it in the cache."""

import os
import sys
import venv
from collections.abc import Sequence
from pathlib import Path

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.files import cache_dir
from mtpcheck._internal.install.cache import cache_entry, output_of
from mtpcheck._internal.worker.engines.registry import ENGINES
from mtpcheck._internal.worker.engines.spec import EngineSpec, FromGit, FromWheel

_SECTION = "envs"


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


def setup_name(spec: EngineSpec) -> str:
    """Return the argument that `mtpcheck setup` takes for an engine that it can install."""
    return f"{spec.name}@RELEASE" if isinstance(spec.installation, FromWheel) else spec.name


def _environment(name: str, requirements: Sequence[str]) -> Path:
    def install(folder: Path) -> None:
        print(f"Installing {requirements[0]} into {folder}; this takes minutes.", file=sys.stderr)
        python = folder / "bin" / "python"
        if not python.exists():
            venv.create(folder, symlinks=True)
        env = dict(os.environ)
        if index := env.get("PIP_INDEX_URL"):  # uv does not read pip's settings.
            env.setdefault("UV_DEFAULT_INDEX", index)
        uv = [sys.executable, "-m", "uv", "--no-config", "pip", "install"]
        output_of([*uv, "--python", python, *requirements], env)

    return cache_entry(_SECTION, name, install, "\n".join(requirements)) / "bin" / "python"
