"""The format of scenario files: its defaults, and what each mistake is told."""

import json
from dataclasses import asdict, fields
from pathlib import Path

import pytest

from mtpcheck import testing
from mtpcheck._internal.commands.own_scenarios import limits
from mtpcheck._internal.commands.own_scenarios.files import read_scenario_file, read_scenario_files
from mtpcheck._internal.commands.own_scenarios.fit import (
    scenario_for,
    why_not_judgeable,
    why_not_playable,
)
from mtpcheck._internal.commands.own_scenarios.parse import parse_scenario
from mtpcheck._internal.commands.replay import scenario_of
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.results.replay import EngineChoice, load_replay
from mtpcheck._internal.scenarios.capabilities import (
    BatchCapabilities,
    Capabilities,
    DecodingCapabilities,
    MetadataCapabilities,
)
from mtpcheck._internal.scenarios.request_options import OPTION_NAMES
from mtpcheck._internal.scenarios.sampling_capabilities import SamplingCapabilities
from mtpcheck._internal.search.plans.registry import plan_law
from mtpcheck.testing import Bias, DecodingScenario, Params, Request, Settings

ROOT = Path(__file__).parents[3]
REPLAY_FILES = [
    path
    for folder in ("docs/findings", "harness/tests/stored")
    for path in sorted((ROOT / folder).rglob("*.json"))
    if b'"found_on"' in path.read_bytes() and load_replay(path).finding.check != "compare"
]


def one_request(**request):
    return {"requests": [{"prompt": [1, 2], **request}]}


def capabilities(**decoding):
    return Capabilities(
        batch=BatchCapabilities(has_recovery=False),
        metadata=MetadataCapabilities(kinds=("full", "sink"), max_groups=2),
        decoding=DecodingCapabilities(vocab_size=128, eos_token_ids=(2,), **decoding),
        sampling=SamplingCapabilities(unsupported={"min_p": "it has none"}),
    )


@pytest.fixture(scope="module")
def engine():
    return find_engine(EngineChoice())


@pytest.fixture
def load(scenario_file, engine):
    def read(content, name="case.json", **decoding):
        file = read_scenario_file(scenario_file(content, name))
        return scenario_for(file, engine, capabilities(**decoding))

    return read


def test_a_prompt_is_enough_and_speculation_is_then_on(load):
    expected = DecodingScenario(Settings(drafts=2), (Request((72, 105), max_tokens=32),))
    assert load({"requests": [{"prompt": "Hi"}]}) == expected
    assert load('[[requests]]\nprompt = "Hi"', "case.toml") == expected


def test_a_setting_that_the_file_leaves_out_follows_the_engines_arguments(load):
    pinned = {"drafts": 1, "block_size": 8}
    assert load(one_request(), pinned=pinned).settings == Settings(drafts=1, block_size=8)
    assert load({"settings": {"drafts": 0}, **one_request()}, pinned=pinned).settings.drafts == 0


def test_a_logit_bias_may_be_written_as_in_openais_api(load):
    (request,) = load(one_request(params={"logit_bias": {"5": 2}})).requests
    assert request.params == Params(logit_bias=(Bias(5, 2.0),))


def test_a_checkpoints_own_tokenizer_encodes_the_text(scenario_file, tiny_model):
    file = read_scenario_file(scenario_file({"requests": [{"prompt": "t5 t9"}]}))
    engine = find_engine(EngineChoice(model=tiny_model))
    assert scenario_for(file, engine, capabilities()).requests[0].prompt == (5, 9)


def test_every_stored_replay_file_and_its_scenario_alone_are_read_as_replay_reads_them(
    scenario_file,
):
    assert {load_replay(path).finding.check for path in REPLAY_FILES} == {
        "batch", "metadata", "decoding", "sampling",
    }  # fmt: skip
    for path in REPLAY_FILES:
        replay = load_replay(path)
        assert read_scenario_file(path).scenario == scenario_of(replay), path
        assert read_scenario_file(scenario_file(replay.scenario)).scenario == scenario_of(replay)


@pytest.mark.parametrize("law", ["batch", "metadata", "decoding", "sampling"])
def test_the_limits_allow_every_scenario_that_a_search_plans(law):
    able = capabilities(options=OPTION_NAMES, has_dummy_steps=True)
    for scenario in plan_law(law, able, strength=2, seed=7).planned:
        assert parse_scenario(type(scenario), asdict(scenario)) == scenario


def test_every_limit_is_of_a_field_that_exists():
    for name in (*limits.RANGES, *limits.LENGTHS):
        owner, _, field = name.rstrip("[]").partition(".")
        assert field in [own.name for own in fields(getattr(testing, owner))]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            one_request(max_tokens=5000),
            "requests[0].max_tokens is 5000, but it must be from 1 to 1,000",
        ),
        (
            one_request(max_tokens="9"),
            'requests[0].max_tokens is "9", but it must be a whole number',
        ),
        (one_request(max_tokens=True), "max_tokens is true, but it must be a whole number"),
        (
            one_request(max_tokens=600),
            "max_tokens asks for 600 more, but this model's limit for both",
        ),
        (
            one_request(prompt=[1, 128]),
            "prompt has the token 128, but the model's tokens are 0 to 127",
        ),
        (one_request(prompt=[-1]), "requests[0].prompt[0] is -1, but it must be at least 0"),
        (one_request(prompt=[]), "requests[0].prompt has 0 items, but it must have at least 1"),
        (one_request(prompt=""), "requests[0].prompt is empty"),
        (one_request(prompt=7), "requests[0].prompt is 7, but it must be a list"),
        (one_request(stop="word"), 'stop is "word", but it must be one of none, token, sequence'),
        (one_request(params={"logprobs": 5}), "params.logprobs is 5, but it must be from 0 to 3"),
        (one_request(params={"top_p": float("nan")}), "top_p is NaN, but it must be from"),
        (one_request(params={"seed": -5}), "params.seed is -5, but it must be from 0 to"),
        (one_request(params={"logit_bias": {"5": 1, "05": 2}}), "logit_bias names a token twice"),
        (one_request(params={"stop_token_ids": [300]}), "params.stop_token_ids has the token 300"),
        (one_request(params={"stop_sequences": [[]]}), "stop_sequences[0] has 0 items"),
        (
            one_request(max_token=3),
            "max_token is not a known key. Did you mean requests[0].max_tokens?",
        ),
        (one_request(temperature=1), "Did you mean requests[0].params.temperature?"),
        (
            one_request(zzz=1),
            "requests[0].zzz is not a known key. The keys here are prompt, max_tok",
        ),
        ({"prompt": "Hi"}, "prompt is not a known key. Did you mean requests[0].prompt?"),
        ({"params": {}, **one_request()}, "Did you mean requests[0].params?"),
        ({"num_speculative_tokens": 3, **one_request()}, "Did you mean settings.drafts?"),
        (
            {"settings": {"drafts": 9}, **one_request()},
            "settings.drafts is 9, but it must be from 0 to 8",
        ),
        (
            {"settings": {"max_len": 3}, **one_request(prompt="Hello")},
            "max_len leaves a request no room",
        ),
        ({"settings": [], **one_request()}, "settings is [], but it must be an object"),
        (
            {"requests": [{"prompt": "a"}] * 13},
            "requests has 13 items, but it must have from 1 to 12",
        ),
        ({"requests": [{}]}, "requests[0].prompt is missing"),
        ({}, "requests is missing"),
        ({"law": "speed"}, "law is 'speed', but it must be one of batch, metadata"),
        ({"schema": 2, **one_request()}, "schema is 2, but this mtpcheck reads up to 1"),
        ({"ops": [{"kind": "finish", "request": "A"}]}, "step 1, 'finish A', cannot happen"),
        (
            {"params": [{"logit_bias": {"6": 1}}]},
            "has the token 6, but the model's tokens are 0 to 5",
        ),
        ({"finding": {"check": "compare"}, "scenario": {}}, "only `mtpcheck replay` can play"),
        ([], "it must hold one scenario"),
        ('{"requests": [', "it is not valid JSON: Expecting value: line 1"),
        ('{"requests": [], "requests": []}', "the key requests is given twice"),
        ("[" * 101 + "]" * 101, "nested more than 100 levels"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_an_error_names_the_file_the_key_and_the_limit(load, content, message):
    with pytest.raises(UsageError) as raised:
        load(content)
    assert "case.json: " in str(raised.value)
    assert message in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_windows_has_saved_is_read(scenario_file, encoding):
    path = scenario_file("")
    path.write_text(json.dumps({"requests": [{"prompt": "é"}]}, ensure_ascii=False), encoding)
    assert read_scenario_file(path).texts == {0: "é"}


def test_a_folder_gives_its_files_once_in_order_and_hides_none(scenario_file, tmp_path):
    folder = tmp_path / "scenarios"
    scenario_file("Notes", "README.md")
    with pytest.raises(UsageError, match="holds no scenario file"):
        read_scenario_files([folder])
    last, first = (scenario_file(one_request(), name) for name in ("z/a.json", "b.json"))
    assert [file.name for file in read_scenario_files([folder, first])] == [str(first), str(last)]
    scenario_file("requests: []", "c.yaml")
    with pytest.raises(UsageError, match=r"c\.yaml: a scenario file must be JSON or TOML"):
        read_scenario_files([folder])
    with pytest.raises(UsageError, match=r"cannot read the scenario file .*none.json"):
        read_scenario_files([folder / "none.json"])


@pytest.mark.parametrize(
    ("content", "engine_has", "reason"),
    [
        (
            one_request(params={"draft_logprobs": 1}),
            {"unsupported": {"draft_logprobs": "it has none"}},
            "requests[0].params.draft_logprobs is out of reach on this engine (it has none)",
        ),
        (
            {"settings": {"chunk": 4}, **one_request()},
            {"unsupported": {"chunked_prefill": "never"}},
            "settings.chunk is out of reach on this engine (never)",
        ),
        (
            one_request(stop="sequence"),
            {"unsupported": {"stop_sequences": "only text"}},
            "(only text)",
        ),
        (one_request(options={"grammar": 2}), {}, "requests[0].options.grammar is out of reach"),
        ({"settings": {"mtp_layers": 2}, **one_request()}, {}, "is 2, but the model has 1"),
        ({"settings": {"block_size": 4}, **one_request()}, {"min_block_size": 16}, "needs 16"),
        (
            {
                "ops": [
                    {"kind": "add", "request": "A"},
                    {"kind": "condense"},
                    {"kind": "recover", "counts": [1]},
                ]
            },
            {},
            "no 'recover' step",
        ),
        (
            {"groups": ["mla"], "drafter": 0, "requests": [{"context": 0, "query": 1}]},
            {},
            "groups[0] is 'mla', but this engine has 'full', 'sink'",
        ),
        (
            {"params": [{"min_p": 0.1}]},
            {},
            "params[0].min_p is out of reach on this engine (it has",
        ),
    ],
)
def test_what_an_engine_lacks_is_named_and_never_dropped(load, content, engine_has, reason):
    assert reason in why_not_playable(load(content), capabilities(**engine_has))


def test_a_sampled_request_can_be_played_but_not_judged_where_a_seed_fixes_nothing(load):
    scenario = load(one_request(params={"temperature": 1}))
    assert why_not_judgeable(scenario, capabilities()) is None
    assert why_not_playable(scenario, capabilities(tolerance=0.5)) is None
    assert "a seed does not fix" in why_not_judgeable(scenario, capabilities(tolerance=0.5))
