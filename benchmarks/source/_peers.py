"""Runs the type checkers, with no dependency of the checked code in view."""

import re
import subprocess
import sys
import venv
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from mtpcheck._internal.files import cache_dir

PEERS = ("ty", "pyrefly", "mypy")
_MOST_SECONDS = 900

_CODES = {
    "ty": r"\w+\[(?P<code>[\w-]+)\]",
    "pyrefly": r".*\[(?P<code>[\w-]+)\]$",
    "mypy": r"error: .*\[(?P<code>[\w-]+)\]$",
}
_ABOUT_ARGUMENTS = {
    *("missing-argument", "unknown-argument", "too-many-positional-arguments"),
    *("parameter-already-assigned", "unexpected-keyword", "bad-argument-count"),
    *("bad-keyword-argument", "unexpected-positional-argument", "call-arg"),
}
_ABOUT_OVERRIDES = {
    "invalid-method-override",
    "bad-override",
    "bad-override-param-name",
    "override",
}


class Diagnostic(NamedTuple):
    path: str
    line: int
    code: str


@cache
def _bare_python() -> Path:
    folder = cache_dir() / "bare-python"
    venv.create(folder, symlinks=True)
    return folder / "bin" / "python"


def command(peer: str, paths: Sequence[str]) -> list[str]:
    program, python = str(Path(sys.executable).with_name(peer)), str(_bare_python())
    options = {
        "ty": ["check", "--python", python, "--output-format", "concise"],
        "pyrefly": [
            *("check", "--python-interpreter-path", python, "--search-path", "."),
            *("--output-format", "min-text", "--preset", "default", "--use-ignore-files", "false"),
        ],
        "mypy": [
            *("--python-executable", python, "--ignore-missing-imports", "--check-untyped-defs"),
            *("--explicit-package-bases", "--cache-dir", "/dev/null", "--config-file", ""),
        ],
    }
    return [program, *options[peer], *paths]


def diagnostics(peer: str, root: Path, paths: Sequence[str]) -> list[Diagnostic]:
    done = subprocess.run(
        command(peer, paths), cwd=root, capture_output=True, text=True, timeout=_MOST_SECONDS
    )
    pattern = rf"^(?:\s*ERROR )?(?P<path>\S+\.py):(?P<line>\d+)\S* {_CODES[peer]}"
    found = [
        Diagnostic(m["path"], int(m["line"]), m["code"])
        for m in re.finditer(pattern, done.stdout, re.M)
    ]
    if done.returncode > 1 or (done.returncode and not found):
        raise RuntimeError(f"{peer} failed in {root}:\n{done.stdout[-500:]}{done.stderr[-500:]}")
    return found


def reports(
    found: Sequence[Diagnostic], calls: Sequence[tuple[str, int, int]], definition: tuple[str, int]
) -> bool:
    """Whether a peer found a bug. An incompatible override at the definition counts, generously."""
    for path, line, code in found:
        if code in _ABOUT_ARGUMENTS and any(path == p and a <= line <= b for p, a, b in calls):
            return True
        if code in _ABOUT_OVERRIDES and (path, line) == definition:
            return True
    return False
