"""What `mtpcheck run` needs to compare an engine's source findings with earlier ones."""

from dataclasses import replace
from pathlib import Path

from mtpcheck._internal.results import source_pairing
from mtpcheck._internal.results.model import Finding, Run
from mtpcheck._internal.results.source_tree import SourceTree
from mtpcheck._internal.static.scan import Scanner
from mtpcheck._internal.static.settings import find_settings


def source_tree(package: Path) -> SourceTree:
    """The files that a run scans, for `apply_baseline` and `save_baseline`."""
    return Scanner([package], root=package.parent).tree()


def against_earlier(
    current: Run, earlier: Run, reason: str, package: Path, earlier_package: Path
) -> tuple[list[Finding], list[Finding], list[Finding]]:
    """Compare the scan of a package with the scan of a copy of it at an earlier revision.

    Returns the current findings with the old ones marked as known for `reason`, the earlier
    findings that are fixed, and those that the current scan could not look for.
    """
    settings = find_settings(package)  # the copy may lack the project's `pyproject.toml`
    reported = [
        finding
        for finding in earlier.findings
        if not settings.ignores(finding)
        and not settings.excludes(str(package.parent / (finding.path or "")))
    ]
    earlier = replace(earlier, findings=reported)
    trees = source_tree(package), SourceTree(earlier_package.parent)
    return source_pairing.against_earlier(current, earlier, reason, *trees)
