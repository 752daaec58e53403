"""Replaying on another machine, where the run's checkout, Python and model do not exist."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from mtpcheck._internal.commands import replay_engine
from mtpcheck._internal.commands.faults.definitions import load_faults
from mtpcheck._internal.commands.replay_engine import local_choice
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.results.replay import EngineChoice, Origin
from mtpcheck_testkit.stored_results import SAMPLE

RUNNER = EngineChoice("/runner/work/vllm", "/runner/env/bin/python")
VLLM = Origin("vllm", "0.29.0", "1a2b3c4d5e6f")


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def test_an_artifact_replays_after_the_runners_checkout_and_python_are_gone(
    edited, checked, mtpcheck, tmp_path
):
    (fault,) = load_faults(["logit-bias-not-swapped"])
    runner, laptop = tmp_path / "runner", tmp_path / "laptop"
    shutil.move(edited(*fault.edits), runner / "checkout")
    python = script(runner / "env/bin/python", f'exec {shlex.quote(sys.executable)} "$@"')
    options = ("--python", python, "--checks", "batch", "--profile", "quick")
    done = checked("run", runner / "checkout", *options)
    assert done.returncode == 1, done.stdout
    artifact = shutil.move(done.out, laptop / "artifact")
    checkout = shutil.move(runner / "checkout", laptop / "checkout")
    shutil.rmtree(runner)
    (replay,) = re.findall(r"mtpcheck replay (\S+)", (artifact / "summary.md").read_text())

    elsewhere = mtpcheck("replay", artifact / replay, cwd=artifact)
    assert elsewhere.returncode == 2
    assert "Run this in your checkout of reference" in elsewhere.stderr

    replayed = mtpcheck("replay", artifact / replay, cwd=checkout)
    assert replayed.returncode == 1, replayed.stderr
    assert "Reproduced: batch/wrong-owner" in replayed.stdout
    assert f"Python {python} does not exist here" in replayed.stderr
    assert f"imported {checkout / 'mtpref'}" in replayed.stderr


def test_a_replay_of_the_committed_sample_makes_its_own_faulty_engine(mtpcheck):
    done = mtpcheck("replay", SAMPLE / "night-3/replays/metadata-1.json")
    assert (done.returncode, "Reproduced" in done.stdout) == (1, True), done.stderr


@pytest.fixture
def laptop(tmp_path, monkeypatch):
    """A machine with checkouts of two engines and an empty cache. Nothing is really installed."""
    for package in ("vllm/vllm", "FastDeploy/fastdeploy"):
        (tmp_path / package).mkdir(parents=True)
        (tmp_path / package / "__init__.py").touch()
    (tmp_path / "vllm/.git").mkdir()
    monkeypatch.chdir(tmp_path / "vllm")
    monkeypatch.setenv("MTPCHECK_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    monkeypatch.setattr(replay_engine, "python_for", lambda name: f"the Python of {name}")
    return tmp_path


def environment(folder, has_engine=True):
    answer = {"version": [3, 12], "origin": "/site/vllm/__init__.py" if has_engine else None}
    return script(folder / "bin/python", f"echo '{json.dumps(answer)}'")


def choose(stored=RUNNER, origin=VLLM, engine=None, python=None):
    return local_choice(stored, origin, engine, python, say=lambda text: None)


def test_the_checkout_is_found_from_a_folder_inside_it(laptop, monkeypatch):
    monkeypatch.chdir(laptop / "vllm/vllm")
    assert choose().engine == str(laptop / "vllm")


def test_a_checkout_of_another_engine_is_not_used(laptop, monkeypatch):
    monkeypatch.chdir(laptop / "FastDeploy")
    with pytest.raises(UsageError, match=r"your checkout of vllm.*commit 1a2b3c4d5e6f"):
        choose()


def test_what_exists_here_and_what_the_user_names_are_kept(laptop):
    stored = EngineChoice(str(laptop / "vllm"), environment(laptop / "env", has_engine=False))
    environment(laptop / "vllm/.venv")
    assert choose(stored) == stored
    assert choose(engine="mine", python="my-python") == EngineChoice("mine", "my-python")
    assert choose(engine="vllm@0.35.0") == EngineChoice("vllm@0.35.0")


def test_the_interpreters_are_tried_in_order(laptop, monkeypatch):
    assert choose().python == "the Python of vllm@0.29.0"
    for release in ("0.9.0", "0.35.0"):
        environment(laptop / f"cache/envs/vllm-{release}")
    assert choose().python == "the Python of vllm@0.35.0"
    environment(laptop / "cache/envs/vllm-0.29.0")
    assert choose().python == "the Python of vllm@0.29.0"
    in_checkout = environment(laptop / "vllm/.venv")
    monkeypatch.setenv("VIRTUAL_ENV", str(laptop / "active"))
    environment(laptop / "active", has_engine=False)
    assert choose().python == in_checkout
    active = environment(laptop / "active")
    assert choose().python == active


def test_a_python_that_every_machine_has_must_have_the_engine(laptop):
    in_checkout = environment(laptop / "vllm/.venv")
    for python in (None, "/usr/bin/false"):
        assert choose(EngineChoice(RUNNER.engine, python)).python == in_checkout


def test_a_named_checkout_gets_the_environment_of_its_own_engine(laptop):
    assert choose(engine=str(laptop / "FastDeploy")).python == "the Python of fastdeploy"


def test_the_finding_of_a_pinned_release_gets_an_environment_for_a_checkout(laptop, monkeypatch):
    python = environment(laptop / "active")
    monkeypatch.setenv("VIRTUAL_ENV", str(laptop / "active"))
    assert choose(EngineChoice("vllm@0.29.0"), engine=str(laptop / "vllm")).python == str(python)


def test_without_any_environment_the_error_asks_for_one(laptop):
    with pytest.raises(UsageError, match="name its Python with --python"):
        choose(origin=Origin("vllm", "0.36.1.dev4+g1a2b3c4"))


def test_an_engine_that_was_installed_is_replaced_by_its_release(laptop, monkeypatch):
    monkeypatch.chdir(laptop / "FastDeploy")
    assert choose(EngineChoice("vllm", RUNNER.python)) == EngineChoice("vllm@0.29.0")


@pytest.mark.parametrize(
    ("stored", "local"),
    [
        ("tiny:DeepseekV3ForCausalLM", "tiny:DeepseekV3ForCausalLM"),
        ("/runner/hub/models--zai-org--GLM-4.5-Air/snapshots/1a2b", "zai-org/GLM-4.5-Air"),
        ("tiny:/runner/work/vllm/config.json", "tiny:{checkout}/config.json"),
    ],
)
def test_the_model_is_found_here(laptop, stored, local):
    Path("config.json").touch()
    choice = choose(EngineChoice(RUNNER.engine, model=stored), python="python")
    assert choice.model == local.format(checkout=laptop / "vllm")


def test_a_model_that_is_gone_is_asked_for(laptop):
    with pytest.raises(UsageError, match="Name a copy with --model"):
        choose(EngineChoice(RUNNER.engine, model="/runner/weights"), python="python")
