"""What `--model tiny:...` means before any engine is imported."""

import json

import pytest

from mtpcheck._internal.cli.main import main
from mtpcheck._internal.commands.compare import reference_for
from mtpcheck._internal.commands.gate.fingerprints import empty_record, surroundings
from mtpcheck._internal.commands.plan import Plan, allowed_skips
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.results.replay import EngineChoice


@pytest.fixture
def on_vllm(tmp_path):
    """Give a function that finds a checkout of vLLM with a model. Nothing imports it."""
    (tmp_path / "vllm").mkdir()
    (tmp_path / "vllm/__init__.py").touch()
    return lambda model: find_engine(EngineChoice(str(tmp_path), model=model))


def test_the_reference_gets_the_same_checkpoint_if_it_has_the_family(on_vllm):
    engine = on_vllm("tiny:Ernie4_5_MoeForCausalLM")
    assert "ernie4_5_moe" in engine.checkpoint
    assert reference_for(engine).checkpoint == engine.checkpoint
    assert allowed_skips(engine, Plan()) == ()


def test_another_family_needs_no_compare_unless_it_is_asked_for(on_vllm):
    engine = on_vllm("tiny:DeepseekV3ForCausalLM")
    with pytest.raises(UsageError, match="the reference has no tiny:DeepseekV3ForCausalLM"):
        reference_for(engine)
    assert allowed_skips(engine, Plan()) == ("compare",)
    assert allowed_skips(engine, Plan(checks=("compare",))) == ()


def test_a_gate_tells_models_and_edits_of_a_config_apart(on_vllm, tmp_path):
    def fingerprints(model):
        engine = on_vllm(model)
        record = empty_record(engine, Plan(), "decoding")
        return (record.setup, record.judge), surroundings(engine)

    seen = [fingerprints("tiny:LlamaForCausalLM"), fingerprints("tiny:Qwen3ForCausalLM")]
    for layers in (2, 3):
        config = {"architectures": ["LlamaForCausalLM"], "num_hidden_layers": layers}
        (tmp_path / "config.json").write_text(json.dumps(config))
        seen.append(fingerprints(f"tiny:{tmp_path}"))
    assert [len(set(digests)) for digests in zip(*seen, strict=True)] == [4, 4]


@pytest.mark.parametrize(
    ("text", "problem"),
    [(None, "names neither"), ("{", "cannot read"), ("[]", "no list of"), ("{}", "no list of")],
)
def test_a_bad_config_is_refused(on_vllm, tmp_path, text, problem):
    if text:
        (tmp_path / "config.json").write_text(text)
    with pytest.raises(UsageError, match=problem):
        on_vllm(f"tiny:{tmp_path / 'config.json'}")


def test_an_engine_that_cannot_shrink_says_which_models_it_has(capsys, tmp_path):
    arguments = ["run", "reference", "--out", str(tmp_path), "--model", "tiny:LlamaForCausalLM"]
    assert main(arguments) == 2
    assert "It can write a checkpoint for tiny:Glm4MoeForCausalLM" in capsys.readouterr().err
