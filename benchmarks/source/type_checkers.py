"""Runs the type checkers that mtpcheck is compared with, which the benchmarks call "peers".

Like mtpcheck, they do not see the dependencies of the checked code.
"""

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
_TIMEOUT_SECONDS = 900

_CODE_PATTERNS = {
    "ty": r"\w+\[(?P<code>[\w-]+)\]",
    "pyrefly": r".*\[(?P<code>[\w-]+)\]$",
    "mypy": r"error: .*\[(?P<code>[\w-]+)\]$",
}
_ARGUMENT_CODES = {
    *("missing-argument", "unknown-argument", "too-many-positional-arguments"),
    *("parameter-already-assigned", "unexpected-keyword", "bad-argument-count"),
    *("bad-keyword-argument", "unexpected-positional-argument", "call-arg"),
}
_OVERRIDE_CODES = {
    "invalid-method-override",
    "bad-override",
    "bad-override-param-name",
    "override",
}


class CallLines(NamedTuple):
    """The lines that a call spans."""

    path: str
    first: int
    last: int


class Diagnostic(NamedTuple):
    path: str
    line: int
    code: str


@cache
def _empty_environment() -> Path:
    """The interpreter of a virtual environment in which nothing is installed."""
    folder = cache_dir() / "bare-python"
    venv.create(folder, symlinks=True)
    return folder / "bin" / "python"


def command(peer: str, paths: Sequence[str]) -> list[str]:
    program, python = str(Path(sys.executable).with_name(peer)), str(_empty_environment())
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
    process = subprocess.run(
        command(peer, paths), cwd=root, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS
    )
    pattern = rf"^(?:\s*ERROR )?(?P<path>\S+\.py):(?P<line>\d+)\S* {_CODE_PATTERNS[peer]}"
    found = [
        Diagnostic(match["path"], int(match["line"]), match["code"])
        for match in re.finditer(pattern, process.stdout, re.M)
    ]
    if process.returncode > 1 or (process.returncode and not found):
        raise RuntimeError(
            f"{peer} failed in {root}:\n{process.stdout[-500:]}{process.stderr[-500:]}"
        )
    return found


def reports(
    found: Sequence[Diagnostic], calls: Sequence[CallLines], definition: tuple[str, int]
) -> bool:
    """Whether a peer found a bug. An incompatible override at the definition also counts."""
    for path, line, code in found:
        at_call = any(call.path == path and call.first <= line <= call.last for call in calls)
        if code in _ARGUMENT_CODES and at_call:
            return True
        if code in _OVERRIDE_CODES and (path, line) == definition:
            return True
    return False
