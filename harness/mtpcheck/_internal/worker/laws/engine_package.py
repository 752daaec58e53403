"""Tells the engine's code from all other code, so that findings point into the engine."""

import bdb
import inspect
import os
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.results.kernel_faults import FATAL
from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.worker.debugger.stops import DEBUGGER
from mtpcheck._internal.worker.engines.protocol import OperatorError, UnsupportedError
from mtpcheck._internal.worker.fault_record import Fault
from mtpcheck._internal.worker.kernels.cuda.faults import FatalFaultError

_HARNESS = Path(__file__).parents[3]


class FindingError(Exception):
    """The engine has failed in another process, and the failure is already a finding."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding


class EnginePackage:
    """The engine's Python package on disk."""

    def __init__(self, package: Path | None) -> None:
        # A server has no package. No file lies under the null device, so none is the engine's.
        self._package = package or Path(os.devnull)

    def relative_path(self, filename: str) -> str | None:
        """Return a file's path as findings show it, or None if the file is not the engine's."""
        path = Path(filename)
        if not path.is_relative_to(self._package):
            return None
        return path.relative_to(self._package.parent).as_posix()

    def defines(self, value: object) -> bool:
        """Say whether the value is an instance of one of the engine's classes."""
        return type(value).__module__.partition(".")[0] == self._package.name

    def locate(self, function: Any) -> tuple[str | None, int | None]:
        """Return the path and first line of one of the engine's functions, or else two Nones."""
        code = getattr(inspect.unwrap(function), "__code__", None) if function else None
        path = self.relative_path(code.co_filename) if code else None
        return (path, code.co_firstlineno) if code and path else (None, None)

    def raised(self, error: Exception) -> bool:
        """Say whether an exception is the engine's own, and not one that the adapter caused."""
        try:
            self._describe_crash("", error, ())
        except Exception:
            return False
        return True

    @contextmanager
    def reporting_crash(self, check: str, judgement: Judgement) -> Iterator[None]:
        """Add a crash of the engine in the block to the judgement, and go on after the block."""
        try:
            yield
        except Exception as error:
            judgement.findings.append(self.crash_finding(check, error))
            judgement.cut_short = True

    def crash_finding(self, check: str, error: Exception, notes: Sequence[Note] = ()) -> Finding:
        """Turn an exception that was raised in the engine's code into a finding.

        An exception that the adapter caused is not a bug in the engine, and is raised again.
        """
        finding = self._describe_crash(check, error, notes)
        if not isinstance(error, FindingError):
            DEBUGGER.on_crash(error, finding)
        return finding

    def _describe_crash(self, check: str, error: Exception, notes: Sequence[Note]) -> Finding:
        if isinstance(error, bdb.BdbQuit):
            raise UnsupportedError(
                "the engine starts a debugger of its own, which has no terminal here. "
                "Call breakpoint() in its place."
            )
        if isinstance(error, FindingError):
            return replace(error.finding, check=check, notes=(*error.finding.notes, *notes))
        if isinstance(error, FatalFaultError):
            finding = kernel_finding(check, error.fault)
            return replace(finding, subject=FATAL + finding.subject, notes=tuple(notes))
        frames = traceback.extract_tb(error.__traceback__)
        # A stand-in that refuses a call blames its caller, so its own frames do not count.
        while isinstance(error, OperatorError) and _is_in_harness(frames[-1]):
            if len(frames) == 1:
                raise error
            frames.pop()
        harness_frames = [frame for frame in frames if _is_in_harness(frame)]
        inner_frames = frames[frames.index(harness_frames[-1]) + 1 :] if harness_frames else frames
        engine_frames = [frame for frame in inner_frames if self.relative_path(frame.filename)]
        # An attribute that one of the adapter's stubs lacks is the adapter's mistake.
        owner = getattr(error, "obj", None)
        on_stub = type(owner).__module__.startswith(("mtpcheck", "types"))
        if isinstance(error, UnsupportedError) or not engine_frames or on_stub:
            raise error
        frame, kind = engine_frames[-1], type(error).__name__
        summary = str(error).strip().partition("\n")[0]
        return Finding(
            check,
            "crash",
            "error",
            f"{frame.name}() raises {kind}: {summary}\n    {frame.line}",
            self.relative_path(frame.filename),
            frame.lineno,
            subject=f"{kind} in {frame.name}: {frame.line}",
            notes=tuple(notes),
            traceback="".join(traceback.format_exception(error)),
        )


def kernel_finding(check: str, fault: Fault) -> Finding:
    """Turn a fault of an interpreted kernel into a finding at the kernel's own line."""
    site = fault.site
    return Finding(
        check,
        fault.rule,
        "error",
        f"{site.function}() {fault.problem}.\n    {fault.source}",
        site.path,
        site.line,
        subject=f"in {site.function}: {fault.source}",
    )


def _is_in_harness(frame: traceback.FrameSummary) -> bool:
    return Path(frame.filename).is_relative_to(_HARNESS)
