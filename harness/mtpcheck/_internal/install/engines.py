"""Resolves an ENGINE argument to a package on disk, and the interpreter that imports it."""

import importlib.metadata
import importlib.util
import sys
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.checkpoints import (
    REFERENCE_FAMILIES,
    TINY,
    find_model,
    tiny_checkpoint,
)
from mtpcheck._internal.install.devices import is_gpu
from mtpcheck._internal.install.environments import python_for
from mtpcheck._internal.install.interpreter import find_interpreter, locate_package
from mtpcheck._internal.install.names import pinned
from mtpcheck._internal.install.sources import git_source
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.scenarios.extra_models import DEFAULT_MODEL, ExtraModel
from mtpcheck._internal.worker.engines.reference.spec import REFERENCE
from mtpcheck._internal.worker.engines.registry import ENGINES
from mtpcheck._internal.worker.engines.server.address import base_url, is_url
from mtpcheck._internal.worker.engines.server.spec import SERVER
from mtpcheck._internal.worker.engines.spec import EngineSpec, FromWheel

_ENTRY_POINTS = "mtpcheck.backends"
#: The folders of a checkout in which an engine's package may lie.
_PACKAGE_PARENTS = ("", "src/", "python/", "reference_impl/")


@dataclass(frozen=True)
class Engine:
    """An engine that has been located."""

    spec: EngineSpec
    #: The folder of the engine's package. A server has none, and gets an empty path.
    package: Path
    python: str
    #: The user's choice with absolute paths, so that it names this engine from any folder.
    choice: EngineChoice
    #: Whether the user has asked for the default model alone.
    without_extra_models: bool = False

    @property
    def root(self) -> Path:
        """The folder that paths in findings are relative to."""
        return self.package.parent

    @property
    def url(self) -> str | None:
        return self.choice.engine if self.spec is SERVER else None

    @property
    def is_reference(self) -> bool:
        return self.spec is REFERENCE

    @property
    def interpreted_folders(self) -> tuple[str, ...]:
        """The folders under `root` whose C++ is interpreted. On a GPU, the compiled code runs."""
        return self.spec.kernel_folders if self.choice.device in (None, "cpu") else ()

    @property
    def tiny(self) -> str | None:
        """The architecture or the config's path, if the user has asked for a tiny model of one."""
        model = self.choice.model or ""
        return model.removeprefix(TINY) if model.startswith(TINY) else None

    @property
    def users_weights(self) -> str | None:
        """The folder of the user's own checkpoint, which may be large."""
        return None if self.tiny else self.choice.model

    @property
    def checkpoint(self) -> str | None:
        """The weights that the engine generates with, or None if it or its adapter makes them."""
        head_size = self.spec.gpu_head_size if is_gpu(self.choice.device) else None
        if self.tiny:
            family = REFERENCE_FAMILIES.get(self.tiny)
            return family and str(tiny_checkpoint(family=family, head_size=head_size))
        if self.choice.model or not self.spec.needs_checkpoint:
            return self.choice.model
        return str(tiny_checkpoint(self.package, head_size=head_size))

    @property
    def drafter_arguments(self) -> dict[str, Any]:
        """The engine arguments by which a drafter was chosen."""
        keys = set(self.spec.drafter_arguments)
        return {
            name: value
            for name, value in self.choice.args.items()
            if name in keys or (isinstance(value, dict) and not keys.isdisjoint(value))
        }

    def with_extra(self, extra: ExtraModel) -> "Engine":
        """Return the same code with an extra model, whose arguments are added to the user's."""
        args = dict(self.choice.args)
        for name, value in extra.args.items():
            both_are_objects = isinstance(value, dict) and isinstance(args.get(name), dict)
            args[name] = args[name] | value if both_are_objects else value
        return replace(self, choice=replace(self.choice, model=extra.model, args=args))


def is_name(engine: str) -> bool:
    """Say whether an ENGINE argument is a name, and not a path."""
    return engine in _packages() or pinned(engine) is not None or is_url(engine)


def installed_engines(python: str | None) -> list[str]:
    """Name the engines that an interpreter can import, other than the reference."""
    python = find_interpreter(python) if python else sys.executable
    others = {name: package for name, package in _packages().items() if name != REFERENCE.name}
    return [name for name, package in others.items() if locate_package(python, package)]


def package_in(files: Collection[str]) -> str | None:
    """Find the folder of an engine's package among the paths of a checkout's files."""
    places = (parent + package for package in _packages().values() for parent in _PACKAGE_PARENTS)
    return next((place for place in places if f"{place}/__init__.py" in files), None)


def find_engine(choice: EngineChoice) -> Engine:
    """Locate an engine. One that is named with `@` is set up in the cache if it is not there."""
    if choice.model == DEFAULT_MODEL and not Path(DEFAULT_MODEL, "config.json").exists():
        return replace(find_engine(replace(choice, model=None)), without_extra_models=True)
    try:
        engine = _find_server(choice) if is_url(choice.engine) else _find_package(choice)
    except (OSError, RuntimeError) as error:  # The name is too long, or has an unknown user's ~.
        raise UsageError(f"cannot look for {choice.engine}: {error}") from error
    _check_tiny_model(engine)
    return engine


def _check_tiny_model(engine: Engine) -> None:
    """Refuse a tiny model that neither the engine's adapter nor the reference can make."""
    spec = engine.spec
    if not engine.tiny or spec.tiny_architectures:
        return
    able = " and ".join(other.title for other in ENGINES.values() if other.tiny_architectures)
    if engine.url or spec.plugin:
        raise UsageError(f"--model {TINY}... is not for a server or a backend; give a checkpoint")
    if engine.tiny not in REFERENCE_FAMILIES:
        names = ", ".join(TINY + name for name in REFERENCE_FAMILIES)
        raise UsageError(
            f"mtpcheck cannot make {engine.choice.model} for {spec.title} yet: only on {able} does "
            f"it shrink any architecture. It can write a checkpoint for {names}."
        )


def _find_server(choice: EngineChoice) -> Engine:
    url = base_url(choice.engine, choice.args)
    choice = replace(choice, engine=url, python=None, model=find_model(choice.model))
    return Engine(SERVER, Path(), sys.executable, choice)


def _find_package(choice: EngineChoice) -> Engine:
    python = find_interpreter(choice.python) if choice.python else None
    choice = replace(choice, python=python, model=find_model(choice.model))
    name, pin = choice.engine.partition("@")[0], pinned(choice.engine)
    package: Path | None = None
    if pin and isinstance(pin.spec.installation, FromWheel):
        own_python = str(python_for(choice.engine))
        if python not in (None, own_python):
            raise UsageError(f"{choice.engine} has its own environment; leave out --python")
        python = own_python
    elif pin:
        package = git_source(name, pin.version) / pin.spec.package
        python = python or str(python_for(name))
    elif choice.engine == REFERENCE.name:
        module = importlib.util.find_spec(REFERENCE.package)
        package = Path(module.origin).parent if module and module.origin else None
    elif choice.engine not in _packages():
        name, package = _in_checkout(Path(choice.engine).expanduser())
        choice = replace(choice, engine=str(package.parent))
    choice = replace(choice, python=python)
    python = python or sys.executable
    spec = ENGINES.get(name) or _plugin_spec(name)
    if choice.device == "gpu" and spec.framework == "torch" and not spec.plugin:
        choice = replace(choice, device="cuda")  # torch knows no other name for it.
    installed = locate_package(python, spec.package)
    if package is None and installed is None:
        set_up = "" if spec.plugin else f", or let mtpcheck set one up ({name}@VERSION)"
        raise UsageError(
            f"{name} is not installed for {python}. Give --python its interpreter, or name a "
            f"checkout (./{name}){set_up}."
        )
    return Engine(spec, Path(package or installed or "").resolve(), python, choice)


def _plugins() -> dict[str, importlib.metadata.EntryPoint]:
    """An entry point is named for its engine's package. It cannot replace a built-in engine."""
    points = importlib.metadata.entry_points(group=_ENTRY_POINTS)
    return {p.name: p for p in points if p.name.isidentifier() and p.name not in ENGINES}


def _packages() -> dict[str, str]:
    """Return the import package of every known engine, by the engine's name."""
    built_in = {spec.name: spec.package for spec in ENGINES.values()}
    return built_in | {name: name for name in sorted(_plugins())}


def _plugin_spec(name: str) -> EngineSpec:
    """A plugin's backend imports its engine, so it is only located here. The worker imports it."""
    point = _plugins()[name]
    module, _, backend = (part.strip() for part in point.value.partition(":"))
    found = importlib.util.find_spec(module.partition(".")[0]) if module and backend else None
    if found is None or found.origin is None:
        raise UsageError(
            f"the entry point '{name} = {point.value}' of {_ENTRY_POINTS} does not name a class "
            "in an installed module, as module:Class"
        )
    path = Path(found.origin).parent if found.submodule_search_locations else found.origin
    return EngineSpec(
        name=name,
        title=name,
        package=name,
        backend=f"{module}:{backend}",
        laws=("decoding",),
        gpu=True,
        plugin=str(path),
    )


def _in_checkout(path: Path) -> tuple[str, Path]:
    if not path.is_dir():
        problem = "is a file, not a folder" if path.exists() else "does not exist"
        names = ", ".join(_packages())
        raise UsageError(
            f"{path} {problem}. ENGINE is the root of a checkout, or one of: {names}. "
            "Another engine needs a backend, installed beside mtpcheck."
        )
    root = path.resolve()
    for name, folder in _packages().items():
        places = [root / parent / folder for parent in _PACKAGE_PARENTS]
        for package in [*places, root] if root.name == folder else places:
            if (package / "__init__.py").is_file():
                return name, package
    if next(root.rglob("*.py"), None) is None:
        raise UsageError(f"{path} holds no Python files")
    packages = ", ".join(f"{folder}/" for folder in _packages().values())
    raise UsageError(
        f"{path} holds no engine that mtpcheck can run (it looked for {packages}). "
        "`mtpcheck scan` checks the source of any tree."
    )
