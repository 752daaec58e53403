"""Turns a rank's crash, death or hang into a finding, and blames the rank that caused it.

When one rank fails, the others wait for it in a collective, or crash there as its socket closes.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.laws.engine_package import EnginePackage, FindingError
from mtpcheck._internal.worker.ranks.processes import Replies

_FRAME = re.compile(r'File "(.+)", line (\d+) in (\S+)')  # as faulthandler writes it
_NOT_SHRUNK = Note("not shrunk", "each try would cost a restart of the ranks")


class _Frame(NamedTuple):
    filename: str
    line: int
    function: str


class Failures:
    def __init__(self, package: EnginePackage, size: int, collectives: re.Pattern[str]) -> None:
        """`collectives` matches the files through which the ranks talk to each other."""
        self._package, self._size, self._collectives = package, size, collectives

    def error(self, replies: Replies) -> FindingError | UnsupportedError | None:
        """Return the exception for the most fundamental failure, if there is any."""
        crashes = {rank: a.crash for rank, a in sorted(replies.answers.items()) if a.crash}
        if replies.deaths:
            rank = min(replies.deaths)
            what = f"{self._name(rank)} {replies.deaths[rank]}"
            return FindingError(self._loss("worker-died", what, rank, replies.stacks))
        if crashes:
            return FindingError(self._crash(crashes))
        for _, answer in sorted(replies.answers.items()):
            if answer.refusal is not None:
                return UnsupportedError(answer.refusal)
        if replies.stacks:
            rank = self.likeliest_cause(replies.stacks)
            what = self._describe_hang(rank, replies)
            return FindingError(self._loss("hang", what, rank, replies.stacks))
        return None

    def likeliest_cause(self, stacks: Mapping[int, str]) -> int:
        """Of the ranks that give no answer, prefer one that is not waiting for the others."""
        return min(stacks, key=lambda rank: (self._is_in_collective(stacks[rank]), rank))

    def _crash(self, crashes: Mapping[int, Finding]) -> Finding:
        rank = min(crashes, key=lambda r: bool(self._collectives.search(crashes[r].path or "")))
        crash = crashes[rank]
        if self._size == 1:
            return crash
        same = [str(other) for other in crashes if crashes[other].subject == crash.subject]
        note = Note("raised on", f"rank {' and '.join(same)} of {self._size}")
        return replace(crash, notes=(*crash.notes, note))

    def _describe_hang(self, rank: int, replies: Replies) -> str:
        if not self._is_in_collective(replies.stacks[rank]):
            return f"{self._name(rank)} hangs"
        if replies.answers:
            return f"rank {min(replies.answers)} leaves out a collective that rank {rank} waits for"
        return "the ranks wait for each other"

    def _loss(self, rule: str, what: str, rank: int, stacks: Mapping[int, str]) -> Finding:
        notes = [
            Note(f"rank {other} is in", f"{frame.function}()", frame.filename, frame.line)
            for other, stack in sorted(stacks.items())
            if other != rank and (frame := self._place(stack))
        ]
        in_order = sorted(stacks, key=lambda other: other != rank)
        text = "\n".join(f"Rank {other}:\n{stacks[other]}" for other in in_order if stacks[other])
        frame = self._place(stacks[rank])
        return Finding(
            "",
            rule,
            "error",
            f"In this scenario, {what}{f', in {frame.function}()' if frame else ''}.",
            frame.filename if frame else None,
            frame.line if frame else None,
            subject=f"{frame.function}()" if frame else "rank",
            notes=(*notes, _NOT_SHRUNK),
            traceback=text or None,
        )

    def _name(self, rank: int) -> str:
        return "the engine on one rank" if self._size == 1 else f"rank {rank} of {self._size}"

    def _is_in_collective(self, stack: str) -> bool:
        return any(self._collectives.search(frame.filename) for frame in _frames(stack))

    def _place(self, stack: str) -> _Frame | None:
        """Find the innermost frame that is the engine's, and no part of a collective."""
        for frame in _frames(stack):
            path = self._package.relative_path(frame.filename)
            if path and not self._collectives.search(path):
                return frame._replace(filename=path)
        return None


def _frames(stack: str) -> list[_Frame]:
    """List the main thread's frames, the innermost first. A death writes that thread last."""
    main_thread = stack.rpartition("(most recent call first)")[2]
    return [
        _Frame(name, int(line), function) for name, line, function in _FRAME.findall(main_thread)
    ]
