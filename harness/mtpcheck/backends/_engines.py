"""From the ENGINE of a command line to a package on disk and the interpreter that imports it."""

import importlib.util
import json
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from mtpcheck._errors import UsageError
from mtpcheck.backends import _environments, _sources
from mtpcheck.backends._checkpoints import tiny_checkpoint
from mtpcheck.results._replay import EngineChoice


@dataclass(frozen=True)
class Kind:
    name: str
    package: str
    backend: str  # imported in the worker
    laws: tuple[str, ...]
    needs_checkpoint: bool = False


KINDS = {
    kind.name: kind
    for kind in (
        Kind(
            "reference",
            "mtpref",
            "mtpcheck.backends.reference._backend:ReferenceBackend",
            ("batch", "metadata", "decoding", "sampling"),
        ),
        Kind(
            "vllm",
            "vllm",
            "mtpcheck.backends.vllm._backend:VllmBackend",
            ("batch", "metadata"),
            needs_checkpoint=True,
        ),
        Kind(
            "fastdeploy",
            "fastdeploy",
            "mtpcheck.backends.fastdeploy._backend:FastDeployBackend",
            ("batch",),
            needs_checkpoint=True,
        ),
    )
}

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
    def checkpoint(self) -> str | None:
        """The weights that it generates with, unless it brings its own."""
        return self.choice.model or (str(tiny_checkpoint()) if self.kind.needs_checkpoint else None)


def find_engine(choice: EngineChoice) -> Engine:
    """Locate an engine. One that is named with `@` is set up in the cache if it is not there."""
    try:
        return _find(choice)
    except (OSError, RuntimeError) as error:  # a name that is too long, or ~ of nobody
        raise UsageError(f"cannot look for {choice.engine}: {error}") from error


def _find(choice: EngineChoice) -> Engine:
    python = _interpreter(choice.python) if choice.python else None
    choice = replace(choice, python=python, model=_model(choice.model))
    name, pinned, revision = choice.engine.partition("@")
    package: Path | None = None
    if pinned and name == "vllm":
        own = str(_environments.python_for(choice.engine))
        if python not in (None, own):
            raise UsageError(f"{choice.engine} has its own environment; leave out --python")
        python = own
    elif pinned and name == "fastdeploy":
        package = _sources.fastdeploy_source(revision) / "fastdeploy"
        python = python or str(_environments.fastdeploy_python())
    elif choice.engine == "reference":
        spec = importlib.util.find_spec("mtpref")
        package = Path(spec.origin).parent if spec and spec.origin else None
    elif choice.engine not in KINDS:
        name, package = _in_checkout(Path(choice.engine).expanduser())
        choice = replace(choice, engine=str(package.parent))
    choice = replace(choice, python=python)
    python = python or sys.executable
    installed = _probe(python, KINDS[name].package)
    if package is None and installed is None:
        raise UsageError(
            f"{name} is not installed for {python}. Give --python its interpreter, name a "
            f"checkout (./{name}), or let mtpcheck set one up ({name}@VERSION)."
        )
    return Engine(KINDS[name], Path(package or installed or "").resolve(), python, choice)


def _in_checkout(path: Path) -> tuple[str, Path]:
    if not path.is_dir():
        problem = "is a file, not a folder" if path.exists() else "does not exist"
        raise UsageError(
            f"{path} {problem}. ENGINE is the root of a checkout, or one of: {', '.join(KINDS)}."
        )
    root = path.resolve()
    for kind in KINDS.values():
        places = [root / kind.package, root / "reference_impl" / kind.package]
        for package in [*places, root] if root.name == kind.package else places:
            if (package / "__init__.py").is_file():
                return kind.name, package
    if next(root.rglob("*.py"), None) is None:
        raise UsageError(f"{path} holds no Python files")
    packages = ", ".join(f"{kind.package}/" for kind in KINDS.values())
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


def _model(given: str | None) -> str | None:
    if given is None:
        return None
    if not Path(given).expanduser().is_dir():
        raise UsageError(f"--model {given} is not a folder")
    return str(Path(given).expanduser().absolute())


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
