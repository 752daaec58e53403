import json
from dataclasses import asdict

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from mtpcheck._internal.search.laws import LAWS
from mtpcheck._internal.search.plans.sources import SOURCES

from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.search.plans.mixes import combinations_of, covering_mixes, held_by

CHOICES = {
    "recovery": True, "variants": ["multimodal"], "lacks": [], "excludes": [], "block_size": 4,
    "effort": 1, "most_groups": 3,
    "kinds": ["full", "static-sink"], "vocab_size": 128, "eos": [2],
    "mtp_layers": [1, 2], "seeded": True, "pinned": {},
}  # fmt: skip


@pytest.mark.parametrize("law", LAWS)
@settings(max_examples=25, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_a_scenario_and_its_simplifications_are_valid_and_survive_json(law, data):
    scenario = data.draw(SOURCES[law].drawn(CHOICES))
    simpler = list(scenario.simpler())
    assert scenario not in simpler
    for one in (scenario, *simpler[:5]):
        assert from_json(LAWS[law].scenario, json.loads(json.dumps(asdict(one)))) == one


@pytest.mark.parametrize(("strength", "most"), [(2, 14), (3, 40)])
def test_few_mixes_cover_every_combination(strength, most):
    values = {f"flag{n}": [0, 1] for n in range(8)} | {"drafts": [1, 2, 3]}
    mixes = covering_mixes(values, strength, seed=0)
    assert held_by(mixes, strength) == combinations_of(values, strength)
    assert len(mixes) <= most
