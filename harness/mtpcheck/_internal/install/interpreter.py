"""Checks the interpreter that `--python` names, and asks it where a package is."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from mtpcheck._internal.errors import UsageError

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


def find_interpreter(given: str) -> str:
    """Return an absolute path. Following links would lead out of a virtual environment."""
    path = Path(given).expanduser()
    if (path / "bin" / "python").exists():
        path = path / "bin" / "python"
    found = shutil.which(path if "/" not in given else path.absolute())
    if found is None:
        problem = "is not an executable file" if path.exists() else "does not exist"
        raise UsageError(f"--python {given} {problem}")
    return str(Path(found).absolute())


def locate_package(python: str, package: str) -> str | None:
    """Return the folder from which this interpreter would import a package, if there is one."""
    try:
        with tempfile.TemporaryDirectory() as empty:  # Else a checkout here would count.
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
        last_line = done.stderr.decode(errors="replace").strip().splitlines()[-1:]
        problem = f"--python {python} is not a working Python interpreter"
        raise UsageError(": ".join([problem, *last_line])) from None
    if version < _OLDEST_PYTHON:
        raise UsageError(f"--python {python} is Python {version[0]}.{version[1]}; 3.10 is needed")
    return str(Path(origin).parent) if origin else None
