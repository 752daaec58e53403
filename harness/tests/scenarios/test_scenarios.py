"""Every law's scenarios can be shrunk and stored, and a few mixes cover all combinations."""

import json
from dataclasses import asdict

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.scenarios.capabilities import (
    BatchCapabilities,
    Capabilities,
    DecodingCapabilities,
    MetadataCapabilities,
)
from mtpcheck._internal.scenarios.protocols import SCENARIO_TYPES
from mtpcheck._internal.search.plans.mixes import FeatureSpace
from mtpcheck._internal.search.plans.registry import plan_law

CAPABILITIES = Capabilities(
    batch=BatchCapabilities(has_recovery=True, variants=("multimodal",)),
    metadata=MetadataCapabilities(kinds=("full", "static-sink")),
    decoding=DecodingCapabilities(vocab_size=128, eos_token_ids=(2,), mtp_layers=(1, 2)),
)
STRATEGIES = {
    law: plan_law(law, CAPABILITIES, strength=1, seed=0).strategy for law in SCENARIO_TYPES
}

few_examples = settings(
    max_examples=25, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


@pytest.mark.parametrize("law", SCENARIO_TYPES)
@few_examples
@given(data=st.data())
def test_shrinking_never_proposes_the_same_scenario(law, data):
    scenario = data.draw(STRATEGIES[law])
    assert scenario not in list(scenario.simpler())


@pytest.mark.parametrize("law", SCENARIO_TYPES)
@few_examples
@given(data=st.data())
def test_a_scenario_and_its_simplifications_survive_a_json_round_trip(law, data):
    drawn = data.draw(STRATEGIES[law])
    for scenario in (drawn, *list(drawn.simpler())[:5]):
        stored = json.loads(json.dumps(asdict(scenario)))
        assert from_json(SCENARIO_TYPES[law], stored) == scenario


@pytest.mark.parametrize(("strength", "max_mixes"), [(2, 14), (3, 40)])
def test_a_few_mixes_cover_every_combination_of_features(strength, max_mixes):
    values = {f"flag{number}": [0, 1] for number in range(8)} | {"drafts": [1, 2, 3]}
    space = FeatureSpace(values, strength)
    mixes = space.covering_mixes(seed=0)
    assert space.missing_from(mixes) == set()
    assert len(mixes) <= max_mixes
