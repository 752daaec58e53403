"""Keeps the bytecode of the engines in mtpcheck's own cache."""

import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

#: In each entry of the cache that is whole.
STAMP = ".mtpcheck-ready"


def keep_within_cache() -> None:
    """Containers often set PYTHONDONTWRITEBYTECODE, and then each start of vLLM compiles all of
    it and torch again. Bytecode is still written nowhere but in an environment that we made."""
    home = Path(sys.prefix)
    if not (sys.dont_write_bytecode and (home / STAMP).exists()):
        return
    write = SourceFileLoader.set_data

    def set_data(loader: SourceFileLoader, path: str, data: Any, **options: Any) -> None:
        if Path(path).is_relative_to(home):
            write(loader, path, data, **options)

    SourceFileLoader.set_data = set_data  # type: ignore[method-assign, assignment]
    sys.dont_write_bytecode = False
