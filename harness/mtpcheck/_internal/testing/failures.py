"""Words the assertion of a failed check, and writes a replay file for each of its findings."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from mtpcheck._internal.commands.engine_info import describe_engine
from mtpcheck._internal.files import cache_dir, write_atomically
from mtpcheck._internal.install.cache import keep_newest
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.report.terminal import replay_command
from mtpcheck._internal.report.text import count, finding_text, first_line, printable
from mtpcheck._internal.results.finding_names import name_of
from mtpcheck._internal.results.law_record import digest
from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.results.replay import Origin, Replay, dump_replay

#: Hypothesis meets many failing scenarios as it shrinks one, and the last of them is the newest.
_REPLAY_FOLDERS_KEPT = 500


def failure_text(findings: Sequence[Finding], scenario: Any, pool: WorkerPool) -> str:
    """The first line is the one that pytest's short summary shows."""
    headline = first_line(findings[0])
    if others := len(findings) - 1:
        headline += f" (and {count(others, 'more finding')})"
    steps, origin = tuple(scenario.steps()), Origin.of(describe_engine(pool))
    choice = pool.engine.choice
    folder = cache_dir() / "test-failures" / digest([asdict(scenario), asdict(choice)])
    blocks = [printable(headline)]
    for number, finding in enumerate(findings, 1):
        stored = replace(finding, steps=steps, picture=None)
        name = f"{finding.check}-{number}.json"
        with suppress(OSError):  # A cache that cannot be written must not hide the failure.
            replay = Replay(stored, asdict(scenario), choice, origin)
            write_atomically(folder / name, dump_replay(replay))
            finding = replace(finding, replay=name)
        notes = (*finding.notes, Note("name", name_of(finding)))
        finding = replace(finding, steps=steps if number == 1 else (), notes=notes)
        blocks.append(finding_text(finding, replay_command(finding, folder)))
    keep_newest(folder.parent, _REPLAY_FOLDERS_KEPT)
    if traceback := findings[0].traceback:
        blocks.append(printable(f"In the engine's process:\n{traceback}"))
    return "\n\n".join(blocks)
