"""Turns a request from the main process into a call, and the call's outcome into a reply."""

import gc
import traceback
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mtpcheck._internal.results.debugging import Recording, Stops
from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.worker.bytecode import direct_bytecode
from mtpcheck._internal.worker.debugger.journal import JOURNAL
from mtpcheck._internal.worker.debugger.stops import DEBUGGER
from mtpcheck._internal.worker.refusals import cause_of_refusal
from mtpcheck._internal.worker.trace import TRACE

#: Python collects garbage after 700 new objects by default, which an engine's step far exceeds.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class Dispatcher:
    """Answers `start`, which imports the engine, `recording`, and each method of `Handlers`.

    A replay adds `stops` to its request. It then gets a debugger, and its steps are recorded.
    """

    def __init__(self) -> None:
        self._handlers: Any = None

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        """Reply with the value and the lines that ran, or with the cause of a refusal."""
        TRACE.take()
        try:
            handler = self._handler(request.pop("command"))
            stops = from_json(Stops, request.pop("stops")) if "stops" in request else None
            with DEBUGGER.request(stops):
                value = _with_steps_watched(handler, request) if stops else handler(**request)
            # This needs NumPy. It is imported here, so that a missing NumPy gets a reply too.
            from mtpcheck._internal.worker.line_coverage import lines_of

            return {"value": value, "lines": lines_of(TRACE.probes)}
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            return {"refused": cause_of_refusal(error)}

    def _handler(self, command: str) -> Callable[..., Any]:
        own: dict[str, Callable[..., Any]] = {"start": self._start, "recording": _recording}
        return own.get(command) or getattr(self._handlers, command)

    def _start(self, environments: str, **arguments: Any) -> dict[str, Any]:
        package = arguments["package"]
        DEBUGGER.package = Path(package) if package else None
        direct_bytecode(Path(environments), DEBUGGER.package)
        # An import makes millions of objects and frees almost none, so collecting only costs time.
        gc.disable()
        from mtpcheck._internal.worker.handlers import Handlers  # It needs NumPy too.

        self._handlers = Handlers(**arguments)
        # Collections skip frozen objects, so they neither take long nor copy a fork's memory.
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        gc.enable()
        described: dict[str, Any] = self._handlers.describe_engine()
        return described


def _with_steps_watched(handler: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    # It needs NumPy too.
    from mtpcheck._internal.worker.laws.decoding.serve import before_each_step

    with JOURNAL.recording(), before_each_step(DEBUGGER.before_step):
        return handler(**arguments)


def _recording() -> dict[str, Any]:
    return asdict(Recording(tuple(JOURNAL.steps.values()), DEBUGGER.fault_steps))
