"""The `scan` command: what is scanned, what is done with the findings, and what is printed."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mtpcheck.checks._scan import default_root, scan_layout
from mtpcheck.report._scan import callee_text, scan_text
from mtpcheck.results._json import dump_run
from mtpcheck.source._discover import discover


@dataclass(frozen=True)
class ScanRequest:
    paths: Sequence[Path]
    checks: Sequence[str]
    format: str = "text"
    use_cache: bool = True
    callee: str | None = None


def run_scan(request: ScanRequest) -> int:
    """Print the result, and give the exit status."""
    name = request.callee
    result = scan_layout(
        discover(request.paths),
        ("calls",) if name else request.checks,
        default_root(request.paths),
        use_cache=request.use_cache,
        record=(lambda title: f".{title}".endswith(f".{name}")) if name else None,
    )
    if name:
        sys.stdout.write(callee_text(name, result.records))
        return int(any(record.status == "failed" for record in result.records))
    sys.stdout.write(dump_run(result.run) if request.format == "json" else scan_text(result.run))
    return result.run.exit_status()
