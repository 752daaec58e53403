"""One bug does not hide another that needs other features."""

import pytest

from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.search.search import Search

BUSY = DecodingScenario(
    Settings(drafts=2, preemption=True, reorder=True),
    (Request((5, 6), 4, Params(presence_penalty=1.0), abort_after=3), Request((7,), 2)),
)


@pytest.mark.parametrize("second", [{"preemption", "presence_penalty"}, {"abort", "drafts"}])
def test_a_bug_behind_a_crash_is_found(second):
    def judge(scenario):
        if {"drafts", "presence_penalty"} <= scenario.features():
            return Judgement([Finding("decoding", "crash", "error", "", subject="TypeError")])
        if second <= scenario.features():
            return Judgement([Finding("decoding", "wrong-token", "error", "", subject="token_ids")])
        return Judgement()

    search = Search(judge)
    # The crash is shrunk from the smaller one, so that does not come upon the second bug by luck.
    search.play([BUSY, BUSY.without({"preemption", "reorder", "abort"})])
    search.shrink()
    assert [witness.finding.subject for witness in search.witnesses] == [
        "TypeError",
        f"token_ids with {', '.join(sorted(second))}",
    ]
