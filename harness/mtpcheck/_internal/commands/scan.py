"""The `scan` command: runs the source checks, applies baselines and fixes, prints the result."""

import gc
import os
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.report.github import annotations_text
from mtpcheck._internal.report.sarif import sarif_text
from mtpcheck._internal.report.scan import callee_text, scan_text
from mtpcheck._internal.report.text import count, printable
from mtpcheck._internal.results.baseline import (
    apply_baseline,
    load_baseline,
    save_baseline,
    with_findings,
)
from mtpcheck._internal.results.model import Finding, Run
from mtpcheck._internal.results.result_file import dump_run
from mtpcheck._internal.static.assemble import Scan
from mtpcheck._internal.static.index.revision import at_revision
from mtpcheck._internal.static.parallel import bulk_allocation
from mtpcheck._internal.static.scan import Scanner


@dataclass(frozen=True)
class ScanRequest:
    """The options of `mtpcheck scan`."""

    paths: Sequence[Path]
    checks: Sequence[str] | None = None  # None to use the project's settings
    format: str = "text"
    use_cache: bool = True
    callee: str | None = None
    fix: bool = False
    diff: bool = False
    baseline: Path | None = None
    update_baseline: bool = False
    since: str | None = None


def run_scan(request: ScanRequest) -> int:
    """Run a scan and print its result. Returns the exit status."""
    scanner = Scanner(request.paths, use_cache=request.use_cache)
    if request.callee:
        if request.since or request.baseline:
            _print_status("--callee lists every call, whatever --since and --baseline say")
        return _list_calls(scanner, request.callee, request.format)
    baseline = request.baseline or scanner.settings.baseline
    if request.update_baseline and baseline is None:
        raise UsageError(
            "--update-baseline needs --baseline FILE, or 'baseline' in [tool.mtpcheck]"
        )
    if request.update_baseline and request.since:
        raise UsageError("--update-baseline needs all findings, so it does not go with --since")
    known = load_baseline(baseline) if baseline and not request.update_baseline else ()
    checks = request.checks or scanner.settings.checks
    earlier = _findings_at(scanner, checks, request.since) if request.since else None
    with bulk_allocation():
        result = _new_only(scanner.scan(checks), earlier)
        gc.freeze()  # the command is about to exit, and collecting the index would take a second
    if request.diff:
        return _show_diff(result)
    if request.fix and _apply_fixes(result):
        result = _new_only(scanner.scan(checks), earlier)
    run, covered = result.run, scanner.covered()
    if baseline and request.update_baseline:
        _print_status(
            f"{baseline} now lists {count(save_baseline(baseline, run, covered), 'finding')}"
        )
        known = load_baseline(baseline)
    if known:
        run = apply_baseline(run, known, () if request.since else covered)
    sys.stdout.write(_formatted(run, request.format, scanner.root))
    return run.exit_status()


def _list_calls(scanner: Scanner, name: str, output_format: str) -> int:
    """Handle `--callee`."""
    if output_format != "text":
        raise UsageError("--callee only prints text")
    result = scanner.scan(["calls"], record=lambda title: f".{title}".endswith(f".{name}"))
    if not result.records:
        raise UsageError(f"nothing under {scanner.root} calls {name!r}")
    sys.stdout.write(callee_text(name, result.records))
    return int(any(record.status == "failed" for record in result.records))


def _comparison_key(finding: Finding, path: str | None) -> tuple[object, ...]:
    """What must be equal for findings of two revisions to count as the same.

    The " #2" that tells duplicates apart is dropped, since a change may add a duplicate before it.
    """
    return (finding.check, finding.rule, finding.severity, path, finding.subject.partition(" #")[0])


def _findings_at(scanner: Scanner, checks: Sequence[str], revision: str) -> Counter[object]:
    past = at_revision(scanner.layout, scanner.root, revision)
    moved = {scanner.relative(old): scanner.relative(new) for old, new in past.renamed.items()}
    findings = scanner.scan(checks, past=past).run.findings
    return Counter(
        _comparison_key(finding, moved.get(finding.path or "", finding.path))
        for finding in findings
    )


def _new_only(result: Scan, earlier: Counter[object] | None) -> Scan:
    """Drop the findings that the revision of `--since` already had."""
    if earlier is None:
        return result
    unmatched, new = earlier.copy(), []
    for finding in result.run.findings:
        key = _comparison_key(finding, finding.path)
        unmatched[key] -= 1
        if unmatched[key] < 0:
            new.append(finding)
    fixes = {finding: fix for finding, fix in result.fixes.items() if finding in new}
    return replace(result, run=with_findings(result.run, new), fixes=fixes)


def _show_diff(result: Scan) -> int:
    from mtpcheck._internal.static.rewrite import rewrites  # libcst is slow to import

    planned = rewrites(result.fixes.values())
    for rewrite in planned:
        sys.stdout.buffer.write(rewrite.diff(rewrite.path.relative_to(result.root).as_posix()))
    _print_status(f"--fix would mend {count(sum(rewrite.fixes for rewrite in planned), 'call')}")
    return result.run.exit_status()


def _apply_fixes(result: Scan) -> int:
    """Write the fixes. Returns the number of files that were rewritten."""
    from mtpcheck._internal.static.rewrite import rewrites

    planned = rewrites(result.fixes.values())
    for rewrite in planned:
        rewrite.write()
        _print_status(
            f"mended {count(rewrite.fixes, 'call')} in {rewrite.path.relative_to(result.root)}"
        )
    return len(planned)


def _formatted(run: Run, output_format: str, root: Path) -> str:
    # Code hosts expect paths from the top of the checkout, which is where a CI job runs.
    prefix = Path(os.path.relpath(root)).as_posix() if root.is_relative_to(Path.cwd()) else ""
    if output_format == "sarif":
        return sarif_text(run, prefix)
    if output_format == "github":
        return annotations_text(run, prefix)
    return dump_run(run) if output_format == "json" else scan_text(run)


def _print_status(text: str) -> None:
    print(printable(f"mtpcheck: {text}"), file=sys.stderr)
