"""Drafts that are looked up must continue an earlier occurrence of the last token."""

import pytest

from mtpcheck._internal.results.judgement import Count
from mtpcheck._internal.results.outputs import RequestStep
from mtpcheck._internal.worker.laws.decoding.drafts.lookup import check_lookup
from mtpcheck._internal.worker.laws.decoding.drafts.proposal import Proposal

PROMPT, OUTPUT = (1, 2, 3, 4, 1, 5), (1,)


def check(drafts, first):
    count = Count()
    proposal = Proposal("A", OUTPUT, drafts, RequestStep("A", [], 0, list(OUTPUT), drafts))
    return check_lookup(proposal, PROMPT, first, count), count.judged


@pytest.mark.parametrize(
    ("drafts", "first"),
    [([2, 3, 4], 0), ([2], 0), ([5, 1, 1], 0), ([1, 1, 1], 0), ([3, 4, 1], 1), ([9], 1)],
)
def test_a_continuation_or_padding_passes(drafts, first):
    assert check(drafts, first) == (None, len(drafts) - first)


@pytest.mark.parametrize(
    ("drafts", "first"), [([1, 2, 3], 0), ([3, 4], 0), ([5, 1, 9], 0), ([3, -1], 1), ([3, 2], 1)]
)
def test_anything_else_is_a_wrong_draft(drafts, first):
    violation, judged = check(drafts, first)
    assert (violation.finding.rule, judged) == ("wrong-draft", 0)
