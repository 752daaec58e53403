"""Decides where the worker's Python may cache bytecode."""

import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

_write = SourceFileLoader.set_data
_is_switched_off = sys.dont_write_bytecode


def direct_bytecode(environments: Path, package: Path | None) -> None:
    """Write none into the engine's package, which may be the user's work tree.

    In the environments that mtpcheck has installed, write it despite PYTHONDONTWRITEBYTECODE.
    Containers often set that variable. Each start of an engine would then compile all of the
    engine and its framework again.
    """

    def set_data(loader: SourceFileLoader, path: str, data: Any, **options: Any) -> None:
        is_engine = package is not None and Path(path).is_relative_to(package)
        if Path(path).is_relative_to(environments) or not (_is_switched_off or is_engine):
            _write(loader, path, data, **options)

    SourceFileLoader.set_data = set_data  # type: ignore[method-assign, assignment]
    sys.dont_write_bytecode = False
