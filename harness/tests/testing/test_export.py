"""The source of exported tests. `compatibility/test_exported_test.py` runs them under the wheel."""

import ast
import runpy
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest

from mtpcheck._internal.commands.export import export_test
from mtpcheck._internal.commands.replay import scenario_of
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.results.finding_names import has_name
from mtpcheck._internal.results.model import Note
from mtpcheck._internal.results.replay import EngineChoice, Origin, load_replay

FINDINGS = Path(__file__).parents[3] / "docs/findings"
WRONG_END = load_replay(FINDINGS / "fastdeploy/stop-before-min-tokens.json")


def calls_of(path):
    """Run an exported test on a mock. Return the calls of the factory and of `check`."""
    factory = Mock()
    (test,) = (value for name, value in runpy.run_path(path).items() if name.startswith("test_"))
    test(factory)
    return factory.call_args, factory.return_value.check.call_args


@pytest.mark.parametrize(
    "name",
    [
        "fastdeploy/recovery-named-tuple",
        "fastdeploy/history-past-row",
        "fastdeploy/reasoning-after-preemption",
        "fastdeploy/logit-bias",
        "vllm/sink_seq_lens",
        "vllm/nan_target",
        "vllm/latent_mtp_layers_mixed",
    ],
)
def test_the_test_plays_the_files_scenario_and_fails_on_its_finding(tmp_path, name):
    replay, target = load_replay(FINDINGS / f"{name}.json"), tmp_path / "test_bug.py"
    export_test(replay, target, EngineChoice(), replay.origin)
    _, check = calls_of(target)
    assert check.args == (scenario_of(replay),)
    assert has_name(replay.finding, check.kwargs["only"])
    assert max(map(len, target.read_text().splitlines())) <= 88


def test_the_model_and_the_engines_arguments_are_kept(tmp_path):
    args = {"speculative_config": {"method": "eagle3", "sizes": [1, 2.5]}, "eager": True}
    choice = EngineChoice("reference", model="tiny:Glm4MoeForCausalLM", device="cuda", args=args)
    export_test(WRONG_END, tmp_path / "test_bug.py", choice, None)
    factory, _ = calls_of(tmp_path / "test_bug.py")
    kept = {"fallback": "reference", "model": choice.model, "device": "cuda", "engine_args": args}
    assert (factory.args, factory.kwargs) == (("reference",), kept)


def test_no_path_of_this_machine_is_written(toy, tmp_path, monkeypatch):
    checkout, drafter = toy(), str(tmp_path / "drafter")
    (checkout / "models/small").mkdir(parents=True)
    choice = EngineChoice(
        str(checkout), model="checkout/models/small", args={"spec": {"model": drafter}}
    )
    finding = replace(WRONG_END.finding, message=f"cannot open '{tmp_path}/weights.bin'")
    target = checkout / "tests/test_bug.py"
    message = export_test(replace(WRONG_END, finding=finding), target, choice, None)
    assert tmp_path.name not in target.read_text()
    assert f"MTPCHECK_TEST_ARG_SPEC_MODEL={drafter} " in message
    monkeypatch.setenv("MTPCHECK_TEST_ARG_SPEC_MODEL", "/elsewhere")
    moved = checkout.rename(tmp_path / "moved")
    factory, _ = calls_of(moved / "tests/test_bug.py")
    assert Path(factory.kwargs["model"]).resolve() == (moved / "models/small").resolve()
    assert factory.kwargs["engine_args"] == {"spec": {"model": "/elsewhere"}}
    assert "fallback" not in factory.kwargs


@pytest.mark.parametrize(
    "text", ["see {}/a.bin", "open '{}/a b.bin'", "--weights={} --eager", '{{"in": "file://{}"}}']
)
def test_a_path_with_spaces_or_within_other_text_is_not_written(tmp_path, monkeypatch, text):
    folder, target = tmp_path / "Jane Doe/Private Models/x", tmp_path / "test_bug.py"
    finding = replace(WRONG_END.finding, message=text.format(folder))
    args = {"paths": text.format(folder), "none": "</think> /v1/models, 1 / 2, http://host/tmp/a"}
    export_test(replace(WRONG_END, finding=finding), target, EngineChoice(args=args), None)
    assert not [word for word in (tmp_path.name, "Doe", "Private") if word in target.read_text()]
    name = text.partition("{}")[2].rstrip("'") if "bin" in text else ""
    monkeypatch.setenv("MTPCHECK_TEST_ARG_PATHS_PATH_1", f"/elsewhere{name}")
    factory, _ = calls_of(target)
    assert factory.kwargs["engine_args"] == args | {"paths": text.format("/elsewhere")}


def test_a_servers_address_is_left_to_whoever_runs_the_test(tmp_path):
    export_test(WRONG_END, tmp_path / "test_bug.py", EngineChoice("http://127.0.0.1:9"), None)
    assert "127.0.0.1" not in (tmp_path / "test_bug.py").read_text()


def test_text_from_the_file_stays_text(tmp_path):
    text = "\"\"\"'''\\\nescaped()\rescaped()\x0cescaped()\u2028escaped()\x00\ud800\x1b[2J{0}\\"
    notes = (Note("expected", text), Note("got", text))
    finding = replace(
        WRONG_END.finding, rule=text, subject=text, message=text, story=text, path=text, notes=notes
    )
    scenario = {**WRONG_END.scenario, "settings": {"verifier": text}}
    replay, target = (
        replace(WRONG_END, finding=finding, scenario=scenario),
        tmp_path / "test_bug.py",
    )
    export_test(replay, target, EngineChoice(args={text: text}), Origin(text, text))
    nodes = ast.walk(ast.parse(target.read_bytes()))
    assert "escaped" not in {node.id for node in nodes if isinstance(node, ast.Name)}
    assert all(line.isprintable() for line in target.read_text().split("\n"))
    factory, check = calls_of(target)
    assert (factory.kwargs["engine_args"], check.args[0].settings.verifier) == ({text: text}, text)


def test_what_cannot_be_exported_is_refused_and_no_file_is_lost(tmp_path):
    own = tmp_path / "test_own.py"
    own.write_text("def test_own(): ...\n")
    unknown = replace(WRONG_END, scenario={**WRONG_END.scenario, "colour": 1})
    for replay, target, cause in (
        (WRONG_END, own, "exists; delete it"),
        (WRONG_END, tmp_path / "bug.json", "must name a Python file"),
        (WRONG_END, own / "test_bug.py", "cannot write"),
        (unknown, tmp_path / "test_bug.py", "colour is not a known key"),
        (load_replay(FINDINGS / "vllm/ernie_norm.json"), own, "this one is of compare"),
    ):
        with pytest.raises(UsageError, match=cause):
            export_test(replay, target, EngineChoice(), None)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [
        (own, "def test_own(): ...\n")
    ]
