"""Finds an engine's classes and functions, even if a change has moved them to another module.

Each is looked for in its usual module first. Only if it is not there is the package's source
searched. Nothing here changes what the engine itself can import.
"""

import importlib
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from mtpcheck._internal.worker.engines.protocol import MissingError, UnsupportedError
from mtpcheck._internal.worker.engines.reflection import member


def find(usual_module: str, name: str, *role: str) -> Any:
    """Return a definition from wherever it is now. With a `role`, it may also have a new name."""
    return member(module_with(usual_module, name), name, *role)


def module_with(usual_module: str, name: str) -> ModuleType:
    """Import the module that has `name`. If none has it, return the usual one, if that exists."""
    usual = _import_if_present(usual_module, name)
    if usual and hasattr(usual, name):
        return usual
    package = package_folder(usual_module)
    modules = [module_name(package, path) for path in files_defining(package, name)]
    if len(modules) > 1:
        raise MissingError(
            f"{name} is not in {usual_module}, and several modules define it: {', '.join(modules)}"
        )
    if modules:
        return importlib.import_module(modules[0])
    if usual is None:
        raise UnsupportedError(
            f"the engine has no {usual_module}, and no other module defines {name}"
        )
    return usual


def replace_everywhere(usual_module: str, name: str, replacement: object) -> None:
    """Replace a definition in its own module, and in each module that has imported it."""
    if find(usual_module, name) is replacement:  # Later imports have got the replacement too.
        return
    package = usual_module.partition(".")[0]
    for loaded in [loaded for loaded in sys.modules.copy() if loaded.startswith(package)]:
        module = sys.modules.get(loaded)
        if loaded.partition(".")[0] == package and name in getattr(module, "__dict__", ()):
            setattr(module, name, replacement)


@cache
def files_defining(package: Path, name: str) -> tuple[Path, ...]:
    return tuple(path for path in sorted(package.rglob("*.py")) if defines(path, name))


def defines(path: Path, name: str) -> bool:
    """Say whether a file has a class, a function or a variable of this name at its top level."""
    with suppress(OSError):
        if name.encode() in (content := path.read_bytes()):
            definition = rf"^(?:(?:class|def) +{name}\b|{name} *(?::[^=\n]+)?=)"
            return bool(re.search(definition.encode(), content, re.MULTILINE))
    return False


def package_folder(module: str) -> Path:
    return Path(importlib.import_module(module.partition(".")[0]).__path__[0])


def module_name(package: Path, path: Path) -> str:
    parts = path.relative_to(package.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def _import_if_present(module: str, name: str) -> ModuleType | None:
    try:
        return __import__(module, fromlist=[name])
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # The module is there, and one of its own imports fails.
        return None
