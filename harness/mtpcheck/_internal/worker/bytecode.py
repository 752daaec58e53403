"""Lets Python cache the bytecode of the engines that mtpcheck has installed."""

import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any


def allow_bytecode_in_cache(environment: Path) -> None:
    """Write bytecode within this environment, and nowhere else, despite PYTHONDONTWRITEBYTECODE.

    Containers often set that variable. Each start of an engine would then compile all of the
    engine and its framework again.
    """
    if not sys.dont_write_bytecode:
        return
    write = SourceFileLoader.set_data

    def set_data(loader: SourceFileLoader, path: str, data: Any, **options: Any) -> None:
        if Path(path).is_relative_to(environment):
            write(loader, path, data, **options)

    SourceFileLoader.set_data = set_data  # type: ignore[method-assign, assignment]
    sys.dont_write_bytecode = False
