"""Imports an engine from one folder, and from nowhere else, together with its adapter."""

import importlib
import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from mtpcheck._internal.worker.engines.plugin import PluginBackend
from mtpcheck._internal.worker.engines.protocol import Backend, Options


def load_backend(name: str, package: Path | None, plugin: Path | None, options: Options) -> Backend:
    """Construct the backend that `name` gives as `module:Class`.

    `package` is the engine's folder; a server has none. `plugin` is the package or module of a
    backend that is written against `mtpcheck.api`.
    """
    module, _, class_name = name.partition(":")
    _forget(module.rpartition(".")[0], package.name if package else "")
    others = [finder for finder in sys.meta_path if not isinstance(finder, _OnePackageFinder)]
    sys.meta_path[:] = [*(_OnePackageFinder(path) for path in (package, plugin) if path), *others]
    backend_class = getattr(importlib.import_module(module), class_name)
    backend: Backend = PluginBackend(options, backend_class) if plugin else backend_class(options)
    return backend


class _OnePackageFinder(importlib.abc.MetaPathFinder):
    """Finds one package or module. Putting its folder on `sys.path` might bring another torch."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def find_spec(self, name: str, *args: Any, **kwargs: Any) -> ModuleSpec | None:
        if self._path.name == f"{name}.py":
            return importlib.util.spec_from_file_location(name, self._path)
        if name != self._path.name:
            return None
        return importlib.util.spec_from_file_location(name, self._path / "__init__.py")


def _forget(*packages: str) -> None:
    """Drop an earlier copy of the engine, and the adapter that imported from that copy."""
    prefixes = tuple(f"{package}." for package in packages)
    for name in [name for name in sys.modules if f"{name}.".startswith(prefixes)]:
        del sys.modules[name]
