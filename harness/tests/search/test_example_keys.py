"""The scenarios that release 0.1.0 stored for FastDeploy are still found."""

import json
from dataclasses import asdict, replace

import pytest
from hypothesis.database import InMemoryExampleDatabase

from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.scenarios.capabilities import Capabilities, DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.scenarios.sampling import SamplingScenario
from mtpcheck._internal.scenarios.sampling_capabilities import SamplingCapabilities
from mtpcheck._internal.search.example_database import ExampleStore
from mtpcheck._internal.search.search import Search

LACKS = ["graph_padding", "max_len", "ignore_eos", "stop_token_ids", "tensor parallelism"]
SWITCHES = (
    "async_scheduling", "chunked_prefill", "prefix_cache", "preemption", "reorder", "logprobs",
    "draft_logprobs",
)  # fmt: skip
#: What that release put into FastDeploy's keys on a CPU.
RELEASED = {
    "decoding": {
        "features": {**{name: [0, 1] for name in SWITCHES}, "drafts": [1, 2, 3]},
        "pinned": {"block_size": 8},
        "lacks": [*LACKS, "verify_draft_tokens"],
        "excludes": [],
        "block_size": 8,
        "effort": 0.5,
        "lossy": None,
        "stops_early": False,
        "reference_settings": {"mask_first_embedding": False},
        "vocab_size": 256,
        "eos": [],
        "mtp_layers": [1],
        "tolerance": 2e-4,
        "seeded": True,
    },
    "sampling": {"lacks": ["min_tokens", "verify_draft_tokens"], "variants": [], "effort": 1.0},
}
NEW_LIMITS = ["dummy_steps", "the default verification, topp"]
TODAY = Capabilities(
    decoding=DecodingCapabilities(
        vocab_size=256,
        tolerance=2e-4,
        pinned={"block_size": 8},
        unsupported=dict.fromkeys([*LACKS, *NEW_LIMITS], "a reason"),
        incompatible=({"async_scheduling": 1, "logprobs": 1},),
        effort=0.5,
    ),
    sampling=SamplingCapabilities(unsupported=dict.fromkeys(["min_tokens", *NEW_LIMITS], "")),
)
SCENARIOS = {
    "decoding": DecodingScenario(Settings(1), (Request((5,), 2),)),
    "sampling": SamplingScenario((Params(temperature=1.0),)),
}


def recalled(law, capabilities):
    database, search = InMemoryExampleDatabase(), Search(lambda scenario: Judgement())
    key = json.dumps(["mtpcheck", law, ["fastdeploy", RELEASED[law]]], sort_keys=True)
    database.save(key.encode(), json.dumps(asdict(SCENARIOS[law])).encode())
    ExampleStore(database, law, "fastdeploy", capabilities).recall(search)
    return list(search.judgements)


@pytest.mark.parametrize("law", RELEASED)
def test_limits_that_the_release_did_not_know_lose_no_scenario(law):
    assert recalled(law, TODAY) == [SCENARIOS[law]]


def test_a_scenario_for_another_vocabulary_is_not_recalled():
    smaller = replace(TODAY, decoding=replace(TODAY.decoding, vocab_size=4))
    assert recalled("decoding", smaller) == []
