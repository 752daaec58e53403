"""Answers a worker's requests for functions. Each request and each reply is one line of JSON."""

import json
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, TextIO

from mtpcheck._internal.install.cuda_parser.functions import lower_function
from mtpcheck._internal.install.cuda_parser.unit import Unit


def serve(requests: TextIO, replies: TextIO) -> None:
    for line in requests:
        print(json.dumps(_answer(**json.loads(line))), file=replies, flush=True)


def _answer(root: str, folders: list[str], file: str, digest: str, chain: list[str]) -> Any:
    """Lower the last function of `chain`, or return None if the file does not define the first.

    The first is a name, and each later one is the key of a function that the one before it calls.
    Clang offers no other way to an instance of a template than through its caller.
    """
    unit = _unit(root, tuple(folders), file, digest)
    if not unit.find_by_name(chain[0]):
        return None
    for caller, callee in pairwise(chain):
        if callee not in unit.functions:
            lower_function(unit, unit.functions[caller])
    return lower_function(unit, unit.functions[chain[-1]])


@cache
def _unit(root: str, folders: tuple[str, ...], file: str, digest: str) -> Unit:
    """`digest` is only part of the cache's key, so that a file that has changed is parsed again."""
    return Unit(Path(root), folders, file)
