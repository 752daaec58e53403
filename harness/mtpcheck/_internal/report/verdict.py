"""Words the overall verdict of some runs: what they found, and what they were held against."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from mtpcheck._internal.report.text import count, printable, severity_label
from mtpcheck._internal.results.baseline import is_known
from mtpcheck._internal.results.model import Finding, Gate, Run

_WORDS = {0: "Passed", 1: "Failed", 3: "Incomplete", 130: "Stopped"}


@dataclass(frozen=True)
class Headline:
    """Such as `Failed: 1 new error, 0 new warnings, 4 known errors, against main (1a2b3c4d5).`"""

    word: str
    tally: str
    gates: tuple[Gate, ...]

    def against(self, quote: Callable[[str], str] = printable) -> str:
        """Name the revisions and baselines, if any. `quote` makes their names safe to show."""
        names = []
        for gate in self.gates:
            since, commit = gate.since or "", (gate.commit or "")[:9]
            if commit and not since.startswith(commit[:7]) and since:
                names.append(f"{quote(since)} ({quote(commit)})")
            elif since or commit:
                names.append(quote(commit or since))
            if gate.baseline:
                names.append(f"the baseline {quote(gate.baseline)}")
        return " and ".join(dict.fromkeys(names))

    def __str__(self) -> str:
        against = self.against()
        return f"{self.word}: {self.tally}{f', against {against}' if against else ''}."


def headline_of(status: int, runs: Sequence[Run], has_history: bool = False) -> Headline:
    """`status` is the runs' overall exit status.

    What a gate does not excuse is called new. With a history, a baseline is not enough for that,
    as an earlier run may have had the finding.
    """
    gates = tuple(run.gate for run in runs if run.gate)
    all_are_new = bool(gates) and all(
        run.gate and (run.gate.since or not has_history) for run in runs if run.findings
    )
    new = "new " if all_are_new else ""
    findings = [finding for run in runs for finding in run.findings]
    labels = Counter(map(severity_label, findings))
    parts = [count(labels[severity], f"{new}{severity}") for severity in ("error", "warning")]
    parts += tally_known(findings)
    if undecided := sum(len(run.undecided) for run in runs):
        parts.append(f"{count(undecided, 'check')} without a verdict")
    return Headline(_WORDS[status], ", ".join(parts), gates)


def tally_known(findings: Iterable[Finding]) -> list[str]:
    """Count the known findings by their own severity, as in ["4 known errors"]."""
    labels = Counter(severity_label(finding) for finding in findings if is_known(finding))
    return [count(labels[label], label) for label in sorted(labels)]
