"""What a law is, and what it says of one scenario. Laws run in the worker."""

import inspect
import os
import traceback
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mtpcheck._internal.results.judgement import Coverage, Judgement
from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.worker.engines.protocol import OperatorError, UnsupportedError

_HARNESS = Path(__file__).parents[3]


class Tree:
    """The engine's package on disk: it tells the engine's code from all other code."""

    def __init__(self, package: Path | None) -> None:
        """A server has no package, so no file is its own."""
        self._package = package or Path(os.devnull)

    def relative(self, filename: str) -> str | None:
        path = Path(filename)
        if not path.is_relative_to(self._package):
            return None
        return path.relative_to(self._package.parent).as_posix()

    def defines(self, value: object) -> bool:
        return type(value).__module__.partition(".")[0] == self._package.name

    def place(self, function: Any) -> tuple[str | None, int | None]:
        code = getattr(inspect.unwrap(function), "__code__", None) if function else None
        path = self.relative(code.co_filename) if code else None
        return (path, code.co_firstlineno) if code and path else (None, None)

    def crash(self, check: str, error: Exception, notes: Sequence[Note] = ()) -> Finding:
        """The finding for an exception in the engine. One that the adapter caused is raised."""
        frames = traceback.extract_tb(error.__traceback__)
        while isinstance(error, OperatorError) and Path(frames[-1].filename).is_relative_to(
            _HARNESS
        ):
            if len(frames) == 1:
                raise error
            frames.pop()
        ours = [f for f in frames if Path(f.filename).is_relative_to(_HARNESS)]
        beneath = frames[frames.index(ours[-1]) + 1 :] if ours else frames
        engine = [frame for frame in beneath if self.relative(frame.filename)]
        made_up = type(getattr(error, "obj", None)).__module__.startswith(("mtpcheck", "types"))
        if isinstance(error, UnsupportedError) or not engine or made_up:
            raise error
        frame, kind = engine[-1], type(error).__name__
        said = str(error).strip().partition("\n")[0]
        return Finding(
            check,
            "crash",
            "error",
            f"{frame.name}() raises {kind}: {said}\n    {frame.line}",
            self.relative(frame.filename),
            frame.lineno,
            subject=f"{kind} in {frame.name}: {frame.line}",
            notes=tuple(notes),
            traceback="".join(traceback.format_exception(error)),
        )


class Law(ABC):
    """One law, set up on one engine. The constructor does all the work that scenarios share."""

    #: The law's section of the engine's `Capabilities`.
    capabilities: Any

    @abstractmethod
    def coverage(self) -> Coverage:
        """Say what a run should put to the test on this engine, and what it cannot."""

    @abstractmethod
    def judge(self, scenario: Any) -> Judgement:
        """Play one scenario. The outcome must not depend on the scenarios before it."""
