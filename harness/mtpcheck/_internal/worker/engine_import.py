"""Imports an engine from one folder, and from nowhere else, together with its adapter.

In an adapter, `from engine.module import Name` also finds a definition that has moved to another
module. The engine's own imports work as they always do.
"""

import builtins
import importlib
import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from mtpcheck._internal.worker.engines.definitions import files_defining, find
from mtpcheck._internal.worker.engines.plugin import PluginBackend
from mtpcheck._internal.worker.engines.protocol import Backend, Options


def load_backend(name: str, package: Path | None, plugin: Path | None, options: Options) -> Backend:
    """Construct the backend that `name` gives as `module:Class`.

    `package` is the engine's folder; a server has none. `plugin` is the package or module of a
    backend that is written against `mtpcheck.api`.
    """
    module, _, class_name = name.partition(":")
    adapter = module.rpartition(".")[0]
    _forget(adapter, package.name if package else "")
    finders: list[Any] = [_OnePackageFinder(path) for path in (package, plugin) if path]
    if package and not plugin:
        finders.append(_AdapterFinder(adapter, package.name))
    earlier = (_OnePackageFinder, _AdapterFinder)
    sys.meta_path[:] = finders + [
        other for other in sys.meta_path if not isinstance(other, earlier)
    ]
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


class _AdapterFinder(importlib.abc.MetaPathFinder):
    """Has an adapter's modules loaded by `_AdapterLoader`."""

    def __init__(self, adapter: str, engine: str) -> None:
        self._adapter, self._engine = adapter, engine

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(f"{self._adapter}.") else None
        if spec and spec.origin:
            spec.loader = _AdapterLoader(name, spec.origin, self._engine)
        return spec


class _AdapterLoader(SourceFileLoader):
    """Gives a module an `__import__` of its own, which follows the engine's moved definitions."""

    def __init__(self, name: str, path: str, engine: str) -> None:
        super().__init__(name, path)
        self._engine = engine

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": self._import}
        super().exec_module(module)

    def _import(
        self, module: str, globals: Any = None, locals: Any = None, names: Any = (), level: int = 0
    ) -> Any:
        if names and module.partition(".")[0] == self._engine:
            return SimpleNamespace(**{name: find(module, name) for name in names})
        return builtins.__import__(module, globals, locals, names, level)


def _forget(*packages: str) -> None:
    """Drop an earlier copy of the engine, and the adapter that imported from that copy."""
    prefixes = tuple(f"{package}." for package in packages)
    for name in [name for name in sys.modules if f"{name}.".startswith(prefixes)]:
        del sys.modules[name]
    files_defining.cache_clear()
