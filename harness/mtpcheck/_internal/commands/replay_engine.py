"""Finds the engine of a replay file on this machine.

A replay file names the checkout, the interpreter and the model of the run that wrote it. In a CI
artifact those are the runner's paths. Each one that does not exist here is replaced by the nearest
thing that does, and the user is told.
"""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NoReturn

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.checkpoints import TINY, hub_name_of
from mtpcheck._internal.install.engines import find_engine, is_name, package_in
from mtpcheck._internal.install.environments import environments_folder, python_for
from mtpcheck._internal.install.interpreter import locate_package
from mtpcheck._internal.install.names import need_of_python, pinned
from mtpcheck._internal.results.replay import EngineChoice, Origin
from mtpcheck._internal.worker.engines.reference.spec import REFERENCE
from mtpcheck._internal.worker.engines.registry import ENGINES
from mtpcheck._internal.worker.engines.server.address import is_url
from mtpcheck._internal.worker.engines.spec import FromGit, FromWheel

_RELEASE = re.compile(r"(\d+(?:\.\d+)+(?:rc\d+|\.post\d+)?)(?:\+[\w.]+)?")


def local_choice(
    stored: EngineChoice,
    origin: Origin | None,
    engine: str | None,
    python: str | None,
    say: Callable[[str], None],
) -> EngineChoice:
    """Return the stored choice with an engine, an interpreter and a model that exist here.

    `engine` and `python` are the user's own, and are never replaced.
    """
    chosen = engine or stored.engine
    if not engine and is_gone(stored.engine):
        chosen = _checkout_here(origin) or _refuse(f"{stored.engine} does not exist here", origin)
        say(f"The run's checkout {stored.engine} does not exist here. Using {chosen}.")
    if not python and not pinned(chosen) and not is_url(chosen):
        search = _InterpreterSearch(stored, origin, chosen)
        if not engine and is_name(chosen) and need_of_python(chosen) and not search.with_engine:
            other = _checkout_here(origin) or _same_release(origin)
            chosen = other or _refuse(f"{chosen} is not installed here", origin)
            say(f"{stored.engine} is not installed here. Using {chosen}.")
            search = _InterpreterSearch(stored, origin, chosen)
        python = None if pinned(chosen) else search.choose(say)
    model = _local_model(stored, chosen, say)
    return replace(stored, engine=chosen, python=python, model=model)


def python_for_checkout(root: str, say: Callable[[str], None]) -> str | None:
    """Return an interpreter that has a checkout's engine installed, or None for mtpcheck's own.

    The search is that of a replay, but it never sets an environment up.
    """
    search = _InterpreterSearch(EngineChoice(root), None, root)
    python = search.with_engine or search.set_up_earlier() or sys.executable
    if python == sys.executable:
        return None
    say(f"Using {python} for {root}.")
    return python


def is_gone(engine: str) -> bool:
    """Say whether an ENGINE argument is a checkout that this machine does not have."""
    return not is_name(engine) and not os.path.isdir(engine)  # noqa: PTH112 (it never raises)


def _refuse(problem: str, origin: Origin | None) -> NoReturn:
    name = origin.name if origin else "the engine"
    commit = f" The finding is from commit {origin.commit}." if origin and origin.commit else ""
    raise UsageError(
        f"{problem}. Run this in your checkout of {name}, or add its path: "
        f"mtpcheck replay FILE CHECKOUT.{commit}"
    )


def _package_of(name: str) -> str:
    """A plugin's backend has the name of its engine's package."""
    return ENGINES[name].package if name in ENGINES else name


def _checkout_here(origin: Origin | None) -> str | None:
    """Find a checkout of the same engine: the current folder, or the repository that holds it."""
    here = Path.cwd()
    repository = next((folder for folder in here.parents if (folder / ".git").exists()), here)
    names = [origin.name] if origin else list(ENGINES)
    packages = [package for package in map(_package_of, names) if package.isidentifier()]
    for folder in (here, repository):
        files = [
            file.relative_to(folder).as_posix()
            for package in packages
            for parent in ("", "*/")
            for file in folder.glob(f"{parent}{package}/__init__.py")
        ]
        if package_in(files):
            return str(folder)
    return None


def _same_release(origin: Origin | None) -> str | None:
    """Name the release that showed the finding, if mtpcheck can install it."""
    if origin is None or origin.name not in ENGINES:
        return None
    release = _RELEASE.fullmatch(origin.version or "")
    is_on_pypi = isinstance(ENGINES[origin.name].installation, FromWheel)
    return f"{origin.name}@{release[1]}" if release and is_on_pypi else None


class _InterpreterSearch:
    """Chooses the interpreter for one ENGINE argument, when the user has named none."""

    def __init__(self, stored: EngineChoice, origin: Origin | None, engine: str) -> None:
        self._stored, self._engine = stored, engine
        self._origin = origin

    @cached_property
    def _name(self) -> str:
        is_checkout = not is_name(self._engine)
        return find_engine(EngineChoice(self._engine)).spec.name if is_checkout else self._engine

    @property
    def _release(self) -> str | None:
        """The release that showed the finding, unless that is of another engine."""
        is_same_engine = self._origin and self._origin.name == self._name
        return _same_release(self._origin) if is_same_engine else None

    def choose(self, say: Callable[[str], None]) -> str | None:
        """Return the interpreter, or None for mtpcheck's own."""
        stored = self._stored.python
        if self._is_stored_usable():
            return stored
        python = self.with_engine or self.set_up_earlier() or self._last_resort()
        if python != (stored or sys.executable):
            exists = _can_run(stored or sys.executable)
            problem = f"does not have {self._name}" if exists else "does not exist"
            whose = f"The run's Python {stored}" if stored else "mtpcheck's own Python"
            say(f"{whose} {problem} here. Using {python}.")
        return None if python == sys.executable else python

    @cached_property
    def with_engine(self) -> str | None:
        """The first interpreter of this machine that has the engine installed."""
        return next(filter(self._has_engine, self._candidates()), None)

    def _is_stored_usable(self) -> bool:
        stored = self._stored.python
        if stored and not _can_run(stored):
            return False
        if is_name(self._engine):
            return not need_of_python(self._engine) or self.with_engine == (
                stored or sys.executable
            )
        # Every machine has a /usr/bin/python3, and mtpcheck's own Python, but with other packages.
        is_on_every_machine = stored is None or stored.startswith("/usr/")
        # A release such as `vllm@0.29.0` ran in an environment of its own, which is not stored.
        was_elsewhere = is_gone(self._stored.engine) or pinned(self._stored.engine)
        return not (is_on_every_machine and was_elsewhere)

    def _candidates(self) -> Iterator[str]:
        environments = [os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX")]
        if not is_name(self._engine):
            root = Path(self._engine).expanduser().absolute()
            environments += [str(root / name) for name in (".venv", "venv")]
        pythons = [f"{folder}/bin/python" for folder in environments if folder]
        if self._name == REFERENCE.name:  # mtpcheck's own Python has all that it needs.
            pythons = []
        ordered = (self._stored.python or sys.executable, *pythons, sys.executable)
        return filter(_can_run, dict.fromkeys(ordered))

    def _has_engine(self, python: str) -> bool:
        with suppress(UsageError):
            return locate_package(python, _package_of(self._name)) is not None
        return False

    def set_up_earlier(self) -> str | None:
        """An environment from `mtpcheck setup`: that of the same release, or else the newest."""
        if is_name(self._engine):
            return None
        made = [
            python.parents[1].name.replace("-", "@", 1)
            for pattern in (self._name, f"{self._name}-*")
            for python in environments_folder().glob(f"{pattern}/bin/python")
        ]
        best = max(made, key=lambda name: (name == self._release, _numbers(name)), default=None)
        return str(python_for(best)) if best else None

    def _last_resort(self) -> str:
        stored = self._stored.python or sys.executable
        if _can_run(stored):
            return stored
        installation = ENGINES[self._name].installation if self._name in ENGINES else None
        to_set_up = self._name if isinstance(installation, FromGit) else self._release
        if to_set_up and not is_name(self._engine):
            return str(python_for(to_set_up))
        raise UsageError(
            f"the run's Python {stored} does not exist here, and no other was found that has "
            f"{self._name}. Activate the engine's environment, or name its Python with --python."
        )


def _can_run(python: str) -> bool:
    return shutil.which(python) is not None


def _numbers(release: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", release)]


def _local_model(stored: EngineChoice, engine: str, say: Callable[[str], None]) -> str | None:
    """A model that lay in the run's checkout or in its hub cache is taken from this machine's."""
    model = stored.model or ""
    prefix = TINY if model.startswith(TINY) else ""
    path = Path(model.removeprefix(prefix))
    if not path.is_absolute() or os.path.exists(path):  # noqa: PTH110 (it never raises)
        return stored.model
    local = hub_name_of(model)
    if local is None and path.is_relative_to(stored.engine) and not is_name(engine):
        moved = Path(engine, path.relative_to(stored.engine))
        local = f"{prefix}{moved}" if moved.exists() else None
    if local is None:
        raise UsageError(f"the run's model {model} does not exist here. Name a copy with --model.")
    say(f"The run's model {model} does not exist here. Using {local}.")
    return local
