"""Steering adds scenarios to a gated search, and must not take away the pass that it has earned."""

from types import SimpleNamespace

import pytest

from mtpcheck._internal.results.judgement import Count, Coverage, Judgement
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.search.gate.gated_search import GatedSearch
from mtpcheck._internal.search.gate.law_gate import Earlier
from mtpcheck._internal.search.verdict import unmet_requirements

JUDGED, SKIPPED = (DecodingScenario(Settings(), (Request((token,), 4),)) for token in (5, 6))


def play(scenario):
    count = Count(10 if scenario == JUDGED else 0)
    count.skip("for some reason", 10 - count.judged)
    return Judgement(counts={"drafts": count})


@pytest.mark.parametrize(("is_steered", "unmet"), [(True, []), (False, ["drafts"])])
def test_only_unsteered_scenarios_count_towards_the_share_judged(is_steered, unmet):
    law = SimpleNamespace(play=play, on_change=lambda search: None, prefetch=lambda *ahead: None)
    gated = GatedSearch(law, Earlier(), patch=None)
    gated._search.play([JUDGED])
    (gated._play_steered if is_steered else gated._search.play)([SKIPPED])
    judgements = gated._search.judgements.values()
    assert len(judgements) == 2
    assert unmet_requirements(judgements, Coverage(counted=["drafts"])) == unmet
