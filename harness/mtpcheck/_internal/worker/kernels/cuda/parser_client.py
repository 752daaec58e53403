"""Gets lowered functions from the cache, or else from the parser under mtpcheck's Python."""

import json
import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mtpcheck._internal.files import write_atomically
from mtpcheck._internal.worker.kernels.cuda.faults import NotInterpretedError
from mtpcheck._internal.worker.kernels.cuda.includes import SourceTree

#: The environment variable that says how to start the parser, and where its output is cached.
PARSER_VARIABLE = "_MTPCHECK_CUDA_PARSER"


class ParserClient:
    def __init__(self, tree: SourceTree) -> None:
        self._tree = tree
        self._digests: dict[str, str] = {}
        #: The parser of each process. A fork must not talk to its parent's.
        self._parsers: dict[int, subprocess.Popen[str]] = {}

    def lowered(self, file: str, chain: Sequence[str]) -> dict[str, Any] | None:
        """Return the last function of a chain of calls, or None if `file` lacks the first."""
        if PARSER_VARIABLE not in os.environ:
            raise NotInterpretedError("this process was not told how to start the C++ parser")
        settings = json.loads(os.environ[PARSER_VARIABLE])
        if file not in self._digests:
            self._digests[file] = self._tree.includes(file).digest
        cached = Path(settings["cache"], self._digests[file], f"{chain[-1]}.json")
        try:
            text = cached.read_text()
        except OSError:
            text = self._ask(settings["command"], file, chain)
            with suppress(OSError):  # A cache that cannot be written only costs time.
                write_atomically(cached, text)
        function: dict[str, Any] | None = json.loads(text)
        return function

    def close(self) -> None:
        if parser := self._parsers.pop(os.getpid(), None):
            parser.communicate()

    def _ask(self, command: list[str], file: str, chain: Sequence[str]) -> str:
        if os.getpid() not in self._parsers:
            pipe = subprocess.PIPE
            self._parsers[os.getpid()] = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, text=True
            )
        parser = self._parsers[os.getpid()]
        assert parser.stdin is not None
        assert parser.stdout is not None
        request = {"root": str(self._tree.root), "folders": list(self._tree.folders), "file": file}
        request |= {"digest": self._digests[file], "chain": list(chain)}
        with suppress(BrokenPipeError):
            print(json.dumps(request), file=parser.stdin, flush=True)
        if reply := parser.stdout.readline():
            return reply
        self.close()
        raise NotInterpretedError(f"the C++ parser stopped on {file}; see worker.log")
