"""A law passes only if it judged enough of what it counts, and its notes state the share."""

import pytest

from mtpcheck._internal.results.judgement import Count, Coverage, Judgement
from mtpcheck._internal.search.search import Search
from mtpcheck._internal.search.verdict import verdict_of


@pytest.mark.parametrize(
    ("drafts", "verdict", "note"),
    [
        (Count(9, {"after a tie": 1}), "pass", "90% (180 of 200); 20 skipped after a tie"),
        (
            Count(8, {"after a tie": 1}),
            "inconclusive",
            "88.8% (160 of 180); 20 skipped after a tie",
        ),
        (Count(), "inconclusive", "0% (0 of 0)"),
    ],
)
def test_a_pass_needs_nine_tenths_judged(drafts, verdict, note):
    search = Search(lambda scenario: Judgement(counts={"tokens": Count(5), "drafts": drafts}))
    search.play(range(20))
    result = verdict_of("decoding", search, Coverage(counted=["tokens", "drafts"]), None, None)
    assert result.verdict == verdict
    notes = {entry.label: entry.text for entry in result.notes}
    assert notes == {"tokens judged": "100% (100 of 100)", "drafts judged": note}
