"""Says which kinds of warning are worth reading. The others are only shown on request."""

from dataclasses import replace
from typing import Final

from mtpcheck._internal.results.model import Finding, Note, Run
from mtpcheck._internal.results.source_pairing import HIDDEN

# A warning's kind is the text of its "unsure" note. A kind is listed here if at least half of its
# labelled sample is real: see "Warnings" in docs/benchmarks/source.md.
SHOWN: Final = frozenset({"the code around it catches every exception"})


def kind_of(warning: Finding) -> str:
    return next((note.text for note in warning.notes if note.label == "unsure"), "")


def is_shown(finding: Finding) -> bool:
    return finding.severity == "error" or finding.known or kind_of(finding) in SHOWN


def without_doubtful_warnings(run: Run) -> Run:
    """Leave out the warnings that are not shown. Each check notes where it had some, by rule."""
    hidden = [finding for finding in run.findings if not is_shown(finding)]
    places = dict.fromkeys((finding.check, finding.rule, finding.path) for finding in hidden)
    checks = [
        replace(
            check,
            notes=(
                *check.notes,
                *(Note(HIDDEN, rule, path) for name, rule, path in places if name == check.check),
            ),
        )
        for check in run.checks
    ]
    shown = list(filter(is_shown, run.findings))
    stats = {**run.stats, "hidden_warnings": len(hidden)}
    return replace(run, checks=checks, findings=shown, stats=stats)
