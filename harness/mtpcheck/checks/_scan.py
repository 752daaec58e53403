"""Runs the source checks over a tree, on every core."""

import os
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Final

from mtpcheck.checks._advice import Fix
from mtpcheck.checks._aliasing import AliasingCheck
from mtpcheck.checks._calls import CallsCheck
from mtpcheck.checks._init import InitCheck
from mtpcheck.checks._outcome import CallRecord, Outcome
from mtpcheck.results._model import CheckResult, Finding, Note, Run
from mtpcheck.source._cache import Cache
from mtpcheck.source._discover import Layout, absolute, discover
from mtpcheck.source._entities import Module
from mtpcheck.source._pool import bulk_work, cores, run_shares
from mtpcheck.source._program import Program, read_program

_BYTES_WORTH_A_PROCESS: Final = 1_500_000


@dataclass
class Scan:
    """A run, with what only the `scan` command uses."""

    run: Run
    root: Path
    fixes: dict[Finding, Fix] = field(default_factory=dict)
    records: list[CallRecord] = field(default_factory=list)


def scan(
    paths: Sequence[Path],
    checks: Sequence[str],
    *,
    root: Path | None = None,
    use_cache: bool = True,
    progress: Callable[[str], None] | None = None,
) -> Run:
    """Check the Python under `paths`. The paths of findings are relative to `root`."""
    layout = discover(paths)
    root = absolute(root) if root else default_root(paths)
    return scan_layout(layout, checks, root, use_cache=use_cache, progress=progress).run


def default_root(paths: Sequence[Path]) -> Path:
    """A single folder itself; else the working folder, or failing that the one that holds all."""
    given = [absolute(path) for path in paths]
    if len(given) == 1 and given[0].is_dir():
        return given[0]
    if all(path.is_relative_to(Path.cwd()) for path in given):
        return Path.cwd()
    return Path(os.path.commonpath([path if path.is_dir() else path.parent for path in given]))


def scan_layout(
    layout: Layout,
    checks: Sequence[str],
    root: Path,
    *,
    use_cache: bool = True,
    progress: Callable[[str], None] | None = None,
    record: Callable[[str], bool] | None = None,
    contents: Mapping[str, bytes] | None = None,
) -> Scan:
    """`record` picks the callees whose call sites are listed. `contents` stands in for the disk."""
    progress = progress or (lambda text: None)
    with bulk_work():
        program = read_program(layout, root, Cache(use_cache), progress, contents)
        modules = [module for module in program.index.modules if module.was_read]
        selected = [module for module in modules if module.path in layout.selected]
        progress(f"checking {len(selected):,} files")
        # The holder of an alias may be far from the file that writes to it.
        shares = _shares(modules if "aliasing" in checks else selected)
        total = Outcome()
        for outcome in run_shares(lambda share: _check(program, share, checks, record), shares):
            total.add(outcome)
        return _assemble(program, total, checks, len(selected))


def _shares(modules: list[Module]) -> list[list[Module]]:
    """Runs of neighbours, which mostly call the same code, of about equal size."""
    total = sum(module.size for module in modules)
    count = min(cores(), 1 + total // _BYTES_WORTH_A_PROCESS)
    shares: list[list[Module]] = [[] for _ in range(count)]
    done = 0
    for module in modules:
        shares[done * count // total].append(module)
        done += module.size
    return shares


def _check(
    program: Program,
    modules: list[Module],
    checks: Sequence[str],
    record: Callable[[str], bool] | None,
) -> Outcome:
    outcome = Outcome()
    checkers = {
        "calls": CallsCheck(program, outcome, record).check,
        "aliasing": AliasingCheck(program, outcome).check,
        "init": InitCheck(program, outcome).check,
    }
    for name in checks:
        started = time.perf_counter()
        for module in modules:
            if name == "aliasing" or module.path in program.index.layout.selected:
                try:
                    checkers[name](module)
                except RecursionError:
                    outcome.skipped.append((module.path, f"is too deeply nested for '{name}'"))
                except Exception as error:  # our own fault must not cost the user the other files
                    reason = f"stopped '{name}' with a fault in mtpcheck: {error!r}"
                    outcome.skipped.append((module.path, reason))
        outcome.seconds[name] = time.perf_counter() - started
    return outcome


def _assemble(program: Program, total: Outcome, checks: Sequence[str], files: int) -> Scan:
    index, selected = program.index, program.index.layout.selected
    wanted = {index.relative(path) for path in selected}
    relevant = [
        finding
        for finding in total.findings
        if finding.path in wanted or any(note.path in wanted for note in finding.notes)
    ]
    findings, fixes = [], {}
    for original, finding in _numbered(_without_repeats(relevant)):
        findings.append(finding)
        if original in total.fixes:
            fixes[finding] = total.fixes[original]
    skipped = [
        Note("not read", reason, index.relative(path))
        for path, reason in sorted(index.skipped + total.skipped)
        if path in selected or not path.endswith(".py")
    ]
    calls = total.calls
    stats = {
        "files": files,
        "call_sites": calls.total(),
        "resolved": calls["bound"] + calls["failed"],
        **{status: calls[status] for status in ("bound", "failed", "outside", "unresolved")},
        "files_not_read": len(skipped),
    }
    reasons = [Note("unresolved", f"{n:,}: {why}") for why, n in total.unresolved.most_common()]
    results = [
        CheckResult(
            check,
            "pass" if files else "not-run",
            None if files else "no file could be read",
            total.cases[check],
            round(total.seconds.get(check, 0.0), 2),
            tuple(skipped + (reasons if check == "calls" else [])),
        )
        for check in checks
    ]
    run = Run(with_verdicts(results, findings), findings, stats)
    return Scan(run, index.root, fixes, sorted(total.records))


def with_verdicts(results: list[CheckResult], findings: list[Finding]) -> list[CheckResult]:
    """A check that ran fails exactly if it has an error among the findings."""
    failed = {finding.check for finding in findings if finding.severity == "error"}
    return [
        replace(result, verdict="fail" if result.check in failed else "pass")
        if result.verdict in ("pass", "fail")
        else result
        for result in results
    ]


def _without_repeats(findings: list[Finding]) -> list[Finding]:
    """Many holders may lead to one write, and many classes to one constructor."""
    kept: dict[object, Finding] = {}
    for number, finding in enumerate(sorted(findings, key=_strongest_first)):
        key = number if finding.check == "calls" else (finding.rule, finding.path, finding.subject)
        kept.setdefault(key, finding)
    return sorted(kept.values(), key=lambda f: (f.path or "", f.line or 0, f.check, f.subject))


def _strongest_first(finding: Finding) -> tuple[object, ...]:
    has_alias = any(note.label == "alias" for note in finding.notes)
    is_dry = any("capture" in note.text for note in finding.notes if note.label == "passed at")
    return (finding.severity, finding.line or 0, not has_alias, is_dry, -len(finding.notes))


def _numbered(findings: list[Finding]) -> list[tuple[Finding, Finding]]:
    """Each finding, and the same with a subject that no other in its file and rule has."""
    seen: Counter[object] = Counter()
    pairs = []
    for finding in findings:
        key = (finding.rule, finding.path, finding.subject)
        seen[key] += 1
        suffix = f" #{seen[key]}" if seen[key] > 1 else ""
        pairs.append((finding, replace(finding, subject=finding.subject + suffix)))
    return pairs
