"""A board as the plain data from which the page's script draws."""

import hashlib
import math
from collections import Counter
from dataclasses import is_dataclass
from typing import Any

from mtpcheck._internal.report.board import Board, Column, Entry
from mtpcheck._internal.report.text import printable
from mtpcheck._internal.results.changes import Changes, identity
from mtpcheck._internal.results.confirmed import as_bugs
from mtpcheck._internal.results.model import Run


def page_data(board: Board) -> Any:
    taken: Counter[str] = Counter()
    return _plain(
        {
            "status": board.status,
            "headline": board.headline,
            "compared": board.compared,
            "checks": board.checks,
            "engines": [{**_engine(c), "is_row": board.is_row(c)} for c in board.columns],
            "findings": [_finding(entry, board, taken) for entry in board.entries],
        }
    )


def _engine(column: Column) -> dict[str, Any]:
    run, nights = column.run, [*column.earlier, column.run]
    return {
        "label": column.label,
        "info": run.engine,
        "source": column.source_address,
        "checks": run.checks,
        "allowed": run.allowed_skips,
        "unreached": run.unreached,
        "faults": run.faults,
        "stats": run.stats,
        "shards": [
            {
                "checks": [check.check for check in shard.checks],
                "seed": shard.seed,
                "profile": shard.profile,
                "started": shard.started,
                "interrupted": shard.interrupted,
            }
            for shard in column.shards
        ],
        "nights": [_night(*pair) for pair in zip(nights, column.timeline, strict=True)],
    }


def _night(run: Run, changes: Changes) -> dict[str, Any]:
    bugs = as_bugs(run)
    shown = {identity(finding) for finding in bugs.findings}
    return {
        "started": run.started,
        "commit": run.engine.commit if run.engine else None,
        "verdicts": [(check.check, check.verdict) for check in run.checks],
        "errors": len(bugs.errors),
        "warnings": len(bugs.findings) - len(bugs.errors),
        "new": sum(identity(finding) in shown for finding in changes.new),
        "fixed": len(as_bugs(Run(findings=changes.fixed)).findings),
        "measurements": run.measurements,
    }


def _finding(entry: Entry, board: Board, taken: Counter[str]) -> dict[str, Any]:
    """Its `id` is the same in every report of the engine, so that a link outlives a rerun."""
    named = ascii((board.columns[entry.column].label, identity(entry.finding)))
    name = hashlib.sha256(named.encode()).hexdigest()[:10]
    taken[name] += 1
    return {
        **vars(entry.finding),
        "id": name if taken[name] == 1 else f"{name}-{taken[name]}",
        "engine": entry.column,
        "status": entry.status,
        "since": entry.since,
        "checks": entry.checks,
        "replay": entry.finding.replay if entry.is_present else None,
    }


def _plain(value: Any) -> Any:
    """What JSON can hold and a browser can show. Keys with no value are left out."""
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {printable(key): _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return _plain(vars(value)) if is_dataclass(value) else value
