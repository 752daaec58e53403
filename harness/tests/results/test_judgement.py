"""A finding that rests on an outdated stand-in becomes a warning."""

import pytest

from mtpcheck._internal.results.judgement import downgrade
from mtpcheck._internal.results.model import Finding


@pytest.mark.parametrize(
    ("rule", "subject", "severity"),
    [
        ("wrong-token", "token_ids", "warning"),
        ("crash", "IndexError in f: x[0]", "warning"),
        ("crash", "TypeError in f: g(x)", "error"),
    ],
)
def test_after_a_kernel_has_changed_only_a_broken_call_stays_an_error(rule, subject, severity):
    assert downgrade(Finding("decoding", rule, "error", "", subject=subject)).severity == severity
