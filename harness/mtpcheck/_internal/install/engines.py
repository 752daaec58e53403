"""From the ENGINE of a command line to a package on disk and the interpreter that imports it."""

import importlib.metadata
import importlib.util
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install import environments, sources
from mtpcheck._internal.install.checkpoints import find_model, tiny_checkpoint
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.worker.engines.server.address import base_url, is_url


@dataclass(frozen=True)
class Kind:
    name: str
    package: str
    backend: str  # imported in the worker
    laws: tuple[str, ...]
    needs_checkpoint: bool = False
    gpu: bool = False  # whether its adapter can run on one
    plugin: str | None = None  # the package or module of a backend from an entry point


KINDS = {
    kind.name: kind
    for kind in (
        Kind(
            "reference",
            "mtpref",
            "mtpcheck._internal.worker.engines.reference.backend:ReferenceBackend",
            ("batch", "metadata", "decoding", "sampling"),
            gpu=True,
        ),
        Kind(
            "vllm",
            "vllm",
            "mtpcheck._internal.worker.engines.vllm.backend:VllmBackend",
            ("batch", "metadata", "decoding", "sampling"),
            gpu=True,
            needs_checkpoint=True,
        ),
        Kind(
            "fastdeploy",
            "fastdeploy",
            "mtpcheck._internal.worker.engines.fastdeploy.backend:FastDeployBackend",
            ("batch", "metadata", "decoding", "sampling"),
            gpu=True,
            needs_checkpoint=True,
        ),
    )
}
SERVER = Kind(
    "server",
    "server",
    "mtpcheck._internal.worker.engines.server.backend:ServerBackend",
    ("decoding",),
)

_ENTRY_POINTS = "mtpcheck.backends"
_PARENTS = ("", "src/", "python/", "reference_impl/")  # of a package, in a checkout
_OLDEST_PYTHON = [3, 10]
# Any Python can run this, so that an old one gets a clear answer too.
_PROBE = """
import json, sys
spec = None
if sys.version_info[0] > 2:
    import importlib.util
    spec = importlib.util.find_spec(sys.argv[1])
print(json.dumps({"version": sys.version_info[:2], "origin": spec and spec.origin}))
"""


@dataclass(frozen=True)
class Engine:
    kind: Kind
    package: Path
    python: str
    #: Names this engine again from any working directory.
    choice: EngineChoice

    @property
    def root(self) -> Path:
        """What paths in findings are relative to."""
        return self.package.parent

    @property
    def url(self) -> str | None:
        """A server has this and no source. Its `package` is only that of its adapter."""
        return self.choice.engine if self.kind is SERVER else None

    @property
    def checkpoint(self) -> str | None:
        """The weights that it generates with, unless it brings its own."""
        return self.choice.model or (str(tiny_checkpoint()) if self.kind.needs_checkpoint else None)


def is_name(engine: str) -> bool:
    """Whether an ENGINE is a name, and not a path."""
    return engine in _packages() or engine.startswith(("vllm@", "fastdeploy@")) or is_url(engine)


def installed_engines(python: str | None) -> list[str]:
    """The names of the engines that an interpreter can import, but for the reference."""
    python = _interpreter(python) if python else sys.executable
    return [n for n, package in _packages().items() if n != "reference" and _probe(python, package)]


def package_in(files: Collection[str]) -> str | None:
    """The folder of an engine's package, among the paths of a checkout's files."""
    places = (parent + package for package in _packages().values() for parent in _PARENTS)
    return next((place for place in places if f"{place}/__init__.py" in files), None)


def find_engine(choice: EngineChoice) -> Engine:
    """Locate an engine. One that is named with `@` is set up in the cache if it is not there."""
    try:
        return _find(choice)
    except (OSError, RuntimeError) as error:  # a name that is too long, or ~ of nobody
        raise UsageError(f"cannot look for {choice.engine}: {error}") from error


def _find(choice: EngineChoice) -> Engine:
    if is_url(choice.engine):
        url, adapter = (
            base_url(choice.engine, choice.args),
            Path(__file__).parents[1] / "worker/engines/server",
        )
        choice = replace(choice, engine=url, python=None, model=find_model(choice.model))
        return Engine(SERVER, adapter.resolve(), sys.executable, choice)
    python = _interpreter(choice.python) if choice.python else None
    choice = replace(choice, python=python, model=find_model(choice.model))
    name, pinned, revision = choice.engine.partition("@")
    package: Path | None = None
    if pinned and name == "vllm":
        own = str(environments.python_for(choice.engine))
        if python not in (None, own):
            raise UsageError(f"{choice.engine} has its own environment; leave out --python")
        python = own
    elif pinned and name == "fastdeploy":
        package = sources.fastdeploy_source(revision) / "fastdeploy"
        python = python or str(environments.fastdeploy_python())
    elif choice.engine == "reference":
        spec = importlib.util.find_spec("mtpref")
        package = Path(spec.origin).parent if spec and spec.origin else None
    elif choice.engine not in _packages():
        name, package = _in_checkout(Path(choice.engine).expanduser())
        choice = replace(choice, engine=str(package.parent))
    choice = replace(choice, python=python)
    python = python or sys.executable
    kind = _kind(name)
    installed = _probe(python, kind.package)
    if package is None and installed is None:
        set_up = "" if kind.plugin else f", or let mtpcheck set one up ({name}@VERSION)"
        raise UsageError(
            f"{name} is not installed for {python}. Give --python its interpreter, or name a "
            f"checkout (./{name}){set_up}."
        )
    return Engine(kind, Path(package or installed or "").resolve(), python, choice)


def _plugins() -> dict[str, importlib.metadata.EntryPoint]:
    """An entry point is named for its engine's package. It cannot replace an engine of ours."""
    points = importlib.metadata.entry_points(group=_ENTRY_POINTS)
    return {p.name: p for p in points if p.name.isidentifier() and p.name not in KINDS}


def _packages() -> dict[str, str]:
    """The package of each engine, by its name."""
    return {kind.name: kind.package for kind in KINDS.values()} | {n: n for n in sorted(_plugins())}


def _kind(name: str) -> Kind:
    """A plugin's backend imports its engine, so here it is only located. The worker imports it."""
    if name in KINDS:
        return KINDS[name]
    point = _plugins()[name]
    module, _, backend = (part.strip() for part in point.value.partition(":"))
    spec = importlib.util.find_spec(module.partition(".")[0]) if module and backend else None
    if spec is None or spec.origin is None:
        raise UsageError(
            f"the entry point '{name} = {point.value}' of {_ENTRY_POINTS} does not name a class "
            "in an installed module, as module:Class"
        )
    home = Path(spec.origin).parent if spec.submodule_search_locations else spec.origin
    return Kind(name, name, f"{module}:{backend}", ("decoding",), gpu=True, plugin=str(home))


def _in_checkout(path: Path) -> tuple[str, Path]:
    if not path.is_dir():
        problem = "is a file, not a folder" if path.exists() else "does not exist"
        names = ", ".join(_packages())
        raise UsageError(f"{path} {problem}. ENGINE is the root of a checkout, or one of: {names}.")
    root = path.resolve()
    for name, folder in _packages().items():
        places = [root / parent / folder for parent in _PARENTS]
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


def _interpreter(given: str) -> str:
    """An absolute path. Links stay, as a virtual environment is known by where its link lies."""
    path = Path(given).expanduser()
    if (path / "bin" / "python").exists():
        path = path / "bin" / "python"
    found = shutil.which(path if "/" not in given else path.absolute())
    if found is None:
        problem = "is not an executable file" if path.exists() else "does not exist"
        raise UsageError(f"--python {given} {problem}")
    return str(Path(found).absolute())


def _probe(python: str, package: str) -> str | None:
    """The folder from which this interpreter would import a package, if there is one."""
    try:
        with tempfile.TemporaryDirectory() as empty:  # so that ./vllm is not taken for vllm
            done = subprocess.run(
                [python, "-c", _PROBE, package],
                capture_output=True,
                stdin=subprocess.DEVNULL,
                cwd=empty,
                timeout=30,
            )
    except subprocess.TimeoutExpired:
        raise UsageError(f"--python {python} gave no answer in 30 s; is it Python?") from None
    except OSError as error:
        raise UsageError(f"--python {python} cannot be run: {error.strerror}") from None
    try:
        answer = json.loads(done.stdout.splitlines()[-1])
        version, origin = answer["version"], answer["origin"]
    except (IndexError, KeyError, TypeError, ValueError):
        said = done.stderr.decode(errors="replace").strip().splitlines()[-1:]
        problem = f"--python {python} is not a working Python interpreter"
        raise UsageError(": ".join([problem, *said])) from None
    if version < _OLDEST_PYTHON:
        raise UsageError(f"--python {python} is Python {version[0]}.{version[1]}; 3.10 is needed")
    return str(Path(origin).parent) if origin else None
