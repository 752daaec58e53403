"""Turns a request from the main process into a call, and the call's outcome into a reply."""

import gc
import traceback
from pathlib import Path
from typing import Any

from mtpcheck._internal.worker.bytecode import direct_bytecode
from mtpcheck._internal.worker.line_coverage import lines_of
from mtpcheck._internal.worker.refusals import cause_of_refusal
from mtpcheck._internal.worker.trace import TRACE

#: Python collects garbage after 700 new objects by default, which an engine's step far exceeds.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class Dispatcher:
    """The command `start` imports the engine. Every other command is a method of `Handlers`."""

    def __init__(self) -> None:
        self._handlers: Any = None

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        """Reply with the value and the lines that ran, or with the cause of a refusal."""
        TRACE.take()
        try:
            command = request.pop("command")
            handler = self._start if command == "start" else getattr(self._handlers, command)
            return {"value": handler(**request), "lines": lines_of(TRACE.probes)}
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            return {"refused": cause_of_refusal(error)}

    def _start(self, environments: str, **arguments: Any) -> dict[str, Any]:
        package = arguments["package"]
        direct_bytecode(Path(environments), Path(package) if package else None)
        # An import makes millions of objects and frees almost none, so collecting only costs time.
        gc.disable()
        # This needs NumPy. It is imported here, so that a missing NumPy gets a reply too.
        from mtpcheck._internal.worker.handlers import Handlers

        self._handlers = Handlers(**arguments)
        # Collections skip frozen objects, so they neither take long nor copy a fork's memory.
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        gc.enable()
        described: dict[str, Any] = self._handlers.describe_engine()
        return described
