"""The exit status of a run."""

import pytest

from mtpcheck._internal.results.model import CheckResult, Finding, Run


@pytest.mark.parametrize(
    ("verdict", "severity", "allowed_skips", "status"),
    [
        ("pass", "warning", (), 0),
        ("fail", "error", ("batch",), 1),
        ("not-run", "warning", (), 3),
        ("inconclusive", "warning", ("init",), 3),
        ("inconclusive", "warning", ("batch",), 0),
        ("not-run", "error", (), 1),
    ],
)
def test_the_exit_status_follows_errors_and_then_missing_verdicts(
    verdict, severity, allowed_skips, status
):
    findings = [Finding("batch", "rule", severity, "")]
    run = Run([CheckResult("batch", verdict)], findings, allowed_skips=allowed_skips)
    assert run.exit_status() == status
