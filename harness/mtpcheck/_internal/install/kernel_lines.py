"""Gets the statements of C++ files from the cache, or else from libclang in another process.

This module does not import libclang, so a crash there costs only the listing of one file.
"""

import json
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mtpcheck._internal.files import write_atomically
from mtpcheck._internal.install.cuda_parser.command import parser_environment
from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.worker.kernels.cuda.includes import SourceTree
from mtpcheck._internal.worker.kernels.cuda.parser_client import PARSER_VARIABLE

_START = (
    "import sys; sys.path[:] = sys.argv[1:]; "
    f"from {__package__}.cuda_parser.lines import serve; serve(sys.stdin, sys.stdout)"
)
_TIMEOUT = 120


@dataclass(frozen=True)
class KernelStatement:
    """A statement that has a probe, and what must happen for it to run."""

    #: The lines that its probe records.
    lines: tuple[int, ...]
    #: The index of the statement that must run before it, unless it is its function's first.
    after: int | None
    #: What must hold to get from that statement to this one, or else why one may not get here.
    guard: str
    #: Lines without a probe that lead to it, such as a signature, an `else` or a `case`.
    leads: tuple[int, ...]


@dataclass(frozen=True)
class KernelFunction:
    first: int
    last: int
    statements: tuple[KernelStatement, ...]
    #: The lines of inner blocks that the probe of the statement around them records too.
    hidden: tuple[int, ...]

    @property
    def lines(self) -> set[int]:
        """The lines that can be seen to run."""
        return {line for s in self.statements for line in s.lines}.difference(self.hidden)


def kernel_functions(
    root: Path, folders: Sequence[str], files: Iterable[str]
) -> dict[str, list[KernelFunction]]:
    """Return the functions of each file. One that cannot be read or parsed is left out."""
    tree, found, missing = SourceTree(root, folders), {}, {}
    for file in files:
        with suppress(OSError):
            cached = _cache_folder() / tree.includes(file).digest / "lines.json"
            try:
                found[file] = _functions_in(cached.read_text())
            except (OSError, ValueError):
                missing[file] = cached
    waiting = list(missing)
    while waiting:
        replies = _ask_parser(tree, waiting)
        for file, reply in zip(waiting, replies, strict=False):
            found[file] = _functions_in(reply)
            with suppress(OSError):  # A cache that cannot be written only costs time.
                write_atomically(missing[file], reply)
        del waiting[: len(replies) + 1]  # The parser stopped on the first file without a reply.
    return found


def _functions_in(text: str) -> list[KernelFunction]:
    return from_json(list[KernelFunction], json.loads(text))


def _cache_folder() -> Path:
    return Path(json.loads(parser_environment()[PARSER_VARIABLE])["cache"])


def _ask_parser(tree: SourceTree, files: Sequence[str]) -> list[str]:
    """Return a line of JSON for each file, as far as the parser came."""
    request = json.dumps({"root": str(tree.root), "folders": list(tree.folders), "files": files})
    command = [sys.executable, "-I", "-c", _START, *filter(None, sys.path)]
    try:
        output = subprocess.run(
            command, input=request.encode(), capture_output=True, timeout=_TIMEOUT, check=False
        ).stdout
    except subprocess.TimeoutExpired as expired:
        output = expired.stdout or b""
    return output.decode().split("\n")[:-1]
