"""Comparing the rounds of two measurements."""

import pytest

from mtpcheck._internal.search.gate.acceptance import compare_acceptance

BEFORE = {"a": "0" + "3..." * 12}


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (BEFORE, []),
        ({"a": "0" + "2..0" * 12}, [("acceptance-drop", "error")]),
        ({"a": "0" + "2..0" * 2 + "3..." * 10}, [("acceptance-drop", "warning")]),
        ({"b": "0" * 49}, [("output-changed", "warning")]),
    ],
)
def test_only_a_drop_that_chance_does_not_explain_is_an_error(after, expected):
    findings = compare_acceptance(BEFORE, after, "at main")
    assert [(finding.rule, finding.severity) for finding in findings] == expected


def test_a_rise_is_no_finding():
    assert compare_acceptance({"a": "0" + "2..0" * 12}, BEFORE, "at main") == []
