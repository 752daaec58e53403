"""Words the matrix of checks and engines, for the page and the summary."""

from collections import Counter

from mtpcheck._internal.report.basis import blocked_of
from mtpcheck._internal.report.dashboard import Dashboard
from mtpcheck._internal.report.text import count, severity_label

#: What each check looks for, for a reader who has not met its name.
PURPOSES = {
    "calls": "Calls that do not fit the callee's signature",
    "aliasing": "Writes to metadata that another object holds too",
    "init": "Constructors that wipe or skip state",
    "batch": "State that ends up with the wrong request",
    "metadata": "Attention metadata that another builder changes",
    "decoding": "Wrong tokens, stops, logprobs and drafts",
    "sampling": "Bias in speculative sampling",
    "compare": "Output that differs from another engine's",
    "faults": "Injected bugs that no check catches",
    "gpu_tests": "Failures of the tests that need a GPU",
    "acceptance": "Fewer accepted drafts than before",
    "speed": "Slower generation than on earlier nights",
}
_SEVERITIES = ("error", "warning")


def cell_remarks(dashboard: Dashboard, column: int, check: str) -> list[str]:
    """Count a check's findings on one engine, as in ["2 errors", "1 more under calls"].

    A bug that several checks hit is counted under one of them, so the cells add up to the verdict.
    """
    labels: Counter[str] = Counter()
    shared: Counter[str] = Counter()
    for listed in dashboard.findings:
        if listed.column != column or not listed.is_present or check not in listed.checks:
            continue
        if listed.finding.check == check:
            labels[severity_label(listed.finding)] += 1
        else:
            shared[listed.finding.check] += 1
    ordered = sorted(labels, key=lambda label: (label not in _SEVERITIES, label))
    remarks = [count(labels[label], label) for label in ordered]
    for other, number in shared.items():
        # The name of a check that this release does not know could hold markup.
        name = other if other in PURPOSES else "another check"
        remarks.append(f"{number:,} {'more' if labels else 'counted'} under {name}")
    if any(blocked == check for blocked, _ in blocked_of(dashboard.columns[column].run)):
        remarks.append("partly blocked")
    return remarks
