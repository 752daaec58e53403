"""Tells a worker how to start the parser. This module does not import libclang."""

import hashlib
import json
import sys
from functools import cache
from pathlib import Path

from mtpcheck._internal.files import cache_dir
from mtpcheck._internal.worker.kernels.cuda.parser_client import PARSER_VARIABLE

_START = (
    "import sys; sys.path[:] = sys.argv[1:]; "
    f"from {__package__}.service import serve; serve(sys.stdin, sys.stdout)"
)


def parser_environment() -> dict[str, str]:
    """Return the environment variable that has the parser's command line and its cache."""
    command = [sys.executable, "-I", "-c", _START, *filter(None, sys.path)]
    folder = cache_dir() / "kernels" / _version()
    return {PARSER_VARIABLE: json.dumps({"command": command, "cache": str(folder)})}


@cache
def _version() -> str:
    """Hash the parser's own code, so that no other version's output is taken from the cache."""
    folder = Path(__file__).parent
    files = sorted([*folder.glob("*.py"), *folder.glob("headers/*.h")])
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:16]
