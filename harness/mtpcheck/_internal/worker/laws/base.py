"""What a law is, and what it says of one scenario. Laws run in the worker."""

import inspect
import traceback
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.worker.engines.protocol import Backend, OperatorError, UnsupportedError

_HARNESS = Path(__file__).parents[3]
#: A wrong value from a stand-in can raise an IndexError, but hardly one of these.
_WHATEVER_THE_VALUES = ("TypeError ", "AttributeError ", "NameError ")


@dataclass
class Judgement:
    """`judged` names all that the scenario put to the test, whether it held or not."""

    findings: list[Finding] = field(default_factory=list)
    judged: list[str] = field(default_factory=list)
    cut_short: bool = False  # by a finding, so that later steps did not run or were not judged
    #: The features as the engine had them, read back from it.
    mix: dict[str, int] = field(default_factory=dict)
    #: How sharp the scenario was. A run reports the least value under each name.
    limits: dict[str, float] = field(default_factory=dict)
    #: Departures that the engine was configured to make. A run reports the greatest of each.
    losses: dict[str, float] = field(default_factory=dict)
    #: Why the stand-ins that ran may not be true to the engine. With any, there is no pass.
    doubts: list[str] = field(default_factory=list)
    #: Whether the code that they stand for has changed, so that most findings prove nothing.
    outdated: bool = False


def in_doubt(finding: Finding) -> Finding:
    """A stand-in may keep a bug that its kernel has lost, or lack what the caller now counts on."""
    if finding.rule == "crash" and finding.subject.startswith(_WHATEVER_THE_VALUES):
        return finding
    note = Note("unsure", "a stand-in ran whose C++ has changed")
    return replace(finding, severity="warning", notes=(*finding.notes, note))


@dataclass
class Reach:
    """What a law can do with this engine."""

    #: The choices that scenarios may draw from, such as the kinds of attention.
    choices: dict[str, Any] = field(default_factory=dict)
    #: What a run must have judged at least once to earn a pass.
    required: list[str] = field(default_factory=list)
    #: What a run lists as "not judged" if no scenario got to it.
    expected: list[str] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)


class Tree:
    """The engine's package on disk: it tells the engine's code from all other code."""

    def __init__(self, package: Path) -> None:
        self._package = package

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
    """One law, bound to one engine."""

    @abstractmethod
    def __init__(self, backend: Backend, tree: Tree) -> None: ...

    @abstractmethod
    def reach(self) -> Reach: ...

    @abstractmethod
    def judge(self, scenario: Any) -> Judgement: ...
