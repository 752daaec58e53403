"""The `scan` command: runs the source checks, applies baselines and fixes, prints the result."""

import gc
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mtpcheck._internal.commands.scan_revision import at_revision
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
from mtpcheck._internal.results.model import Gate, Run
from mtpcheck._internal.results.result_file import dump_run
from mtpcheck._internal.results.source_pairing import against_earlier
from mtpcheck._internal.static.assemble import Scan
from mtpcheck._internal.static.index.discover import Snapshot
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
    all_warnings: bool = False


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
    earlier = _Earlier.of(scanner, checks, request.since) if request.since else None

    def scan() -> tuple[Scan, Run]:
        """The scan with its new findings, and the run in which the old ones are marked."""
        whole = scanner.scan(checks)
        run = earlier.mark(whole.run, scanner) if earlier else whole.run
        new = [finding for finding in run.findings if not finding.known]
        fixes = {finding: whole.fixes[finding] for finding in new if finding in whole.fixes}
        return replace(whole, run=with_findings(run, new), fixes=fixes), run

    def shown(run: Run) -> Run:
        """Warnings are hidden last, so that a baseline or a revision can still match them."""
        return run if request.all_warnings else scanner.shown(run)

    with bulk_allocation():
        result, run = scan()
        gc.freeze()  # the command is about to exit, and collecting the index would take a second
    if request.diff:
        return _show_diff(result)
    if request.fix and _apply_fixes(result):
        result, run = scan()
    tree, is_old = scanner.tree(), [finding.known for finding in run.findings]
    if baseline and request.update_baseline:
        listed = save_baseline(baseline, shown(run), tree)
        _print_status(f"{baseline} now lists {count(listed, 'finding')}")
        known = load_baseline(baseline)
    if baseline:
        run = apply_baseline(run, known, tree, baseline)
    run = with_findings(run, [f for f, old in zip(run.findings, is_old, strict=True) if not old])
    sys.stdout.write(_formatted(shown(run), request.format, scanner.root))
    return run.exit_status()


def _list_calls(scanner: Scanner, name: str, output_format: str) -> int:
    """Handle `--callee`."""
    if output_format != "text":
        raise UsageError("--callee only prints text")
    result = scanner.scan(["calls"], record=lambda title: f".{title}".endswith(f".{name}"))
    (calls,) = result.run.checks
    if calls.reason:
        _print_status(f"calls may be missing: {calls.reason}")
    elif not result.records:
        raise UsageError(f"nothing under {scanner.root} calls {name!r}")
    sys.stdout.write(callee_text(name, result.records))
    if any(record.status == "failed" for record in result.records):
        return 1
    return 3 if calls.reason else 0


@dataclass(frozen=True)
class _Earlier:
    """The scan of the revision that `--since` names."""

    revision: str
    snapshot: Snapshot
    run: Run

    @classmethod
    def of(cls, scanner: Scanner, checks: Sequence[str], revision: str) -> "_Earlier":
        snapshot = at_revision(scanner.layout, scanner.root, revision)
        return cls(revision, snapshot, scanner.scan(checks, past=snapshot).run)

    def mark(self, run: Run, scanner: Scanner) -> Run:
        """Return the run with the findings that the revision already had marked as known."""
        reason, trees = f"{self.revision} has it too", (scanner.tree(), scanner.tree(self.snapshot))
        findings, fixed, not_rechecked = against_earlier(run, self.run, reason, *trees)
        gate = Gate(self.revision, self.snapshot.commit, None, tuple(fixed), tuple(not_rechecked))
        stats = {**run.stats, "already_at_revision": sum(finding.known for finding in findings)}
        return with_findings(replace(run, gate=gate, stats=stats), findings)


def _show_diff(result: Scan) -> int:
    from mtpcheck._internal.static.rewrite import rewrites  # libcst is slow to import

    planned = rewrites(result.fixes.values())
    for rewrite in planned:
        sys.stdout.buffer.write(rewrite.diff(rewrite.path.relative_to(result.root).as_posix()))
    _print_status(f"--fix would mend {count(sum(rewrite.fixes for rewrite in planned), 'call')}")
    for reason in dict.fromkeys(check.reason for check in result.run.checks if check.reason):
        _print_status(reason)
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
