"""A night recalls the failing scenarios that the release stored in a history's `examples/`.

That folder is a Hypothesis database. A law's scenarios are stored under a key that holds the law,
the engine's name and the engine's capabilities as JSON. If one byte of the key changes, nothing
fails, but users silently lose their scenarios. So these tests watch what a night does to the files:

    the stored scenario      the key is the same       the key has changed
    still fails              it is the witness again   a second key appears
    passes                   it is deleted             it stays
"""

import json
import shutil
import tomllib
from pathlib import Path

import pytest
from hypothesis.database import DirectoryBasedExampleDatabase

pytestmark = pytest.mark.xdist_group("wheel")

STORED = Path(__file__).parents[1] / "stored/1"
LAWS = ("batch", "metadata", "decoding", "sampling")
#: Those of the engine on which the release wrote `examples/`, with seed 0.
FAULTS = (
    "logit-bias-not-swapped",
    "sink-builder-rebinds-query-length",
    "last-draft-never-accepted",
    "verifier-ignores-temperature",
)
NIGHTLY = ("mtpcheck", "nightly", "--cpu", "--profile=quick", "--seed=1", "--history=history")


def keys_in(folder):
    """Hypothesis lists a database's keys under a key of its own."""
    return set(DirectoryBasedExampleDatabase(folder).fetch(b".hypothesis-keys"))


def scenarios_in(folder, law):
    """A law's entries in a database, under the key that the release gave them."""
    database = DirectoryBasedExampleDatabase(folder)
    released = keys_in(STORED / "examples") | keys_in(STORED / "transformers_examples")
    keys = [key for key in released if json.loads(key)[1] == law]
    return [json.loads(value) for key in keys for value in database.fetch(key)]


def is_within(stored, current):
    """Whether two scenarios are the same, apart from keys that a later release has added."""
    if isinstance(stored, dict):
        return all(key in current and is_within(stored[key], current[key]) for key in stored)
    if isinstance(stored, list):
        return len(stored) == len(current) and all(map(is_within, stored, current))
    return stored == current


@pytest.fixture(scope="module")
def faulty_night(installed, copy_engine, tmp_path_factory):
    """The working folder after a night with another seed, on an engine that still has its bugs."""
    folder = tmp_path_factory.mktemp("night")
    shutil.copytree(STORED / "history", folder / "history")
    shutil.copytree(STORED / "examples", folder / "history/examples")
    engine = copy_engine(folder / "engine", *FAULTS)
    command = [*NIGHTLY, engine, f"--checks={','.join(LAWS)}", "--out=out"]
    installed.run(*command, cwd=folder, status=1)
    return folder


def test_failures_are_stored_under_the_released_keys(faulty_night):
    assert keys_in(faulty_night / "history/examples") == keys_in(STORED / "examples")


@pytest.mark.parametrize("law", LAWS)
def test_a_stored_scenario_that_still_fails_is_the_witness_again(faulty_night, law):
    """Another seed draws other prompts, so `decoding` cannot find its witnesses anew."""
    replays = (faulty_night / "out/reference/replays").glob(f"{law}-*.json")
    witnesses = [json.loads(replay.read_text())["scenario"] for replay in replays]
    stored = scenarios_in(STORED / "examples", law)
    assert stored
    for scenario in stored:
        scenario.pop("symptoms", None)
        assert any(is_within(scenario, witness) for witness in witnesses)


@pytest.mark.parametrize("law", LAWS)
def test_a_stored_scenario_that_still_fails_is_kept_with_its_symptoms(faulty_night, law):
    kept = scenarios_in(faulty_night / "history/examples", law)
    for scenario in scenarios_in(STORED / "examples", law):
        assert any(is_within(scenario, entry) for entry in kept)


def test_acceptance_is_compared_with_the_stored_nights(faulty_night):
    result = json.loads((faulty_night / "out/reference/result.json").read_text())
    assert ("acceptance", "drop") in {(f["check"], f["rule"]) for f in result["findings"]}


def test_a_stored_scenario_that_passes_is_deleted(installed, tmp_path):
    """Any seed shrinks to the same witnesses of these two laws, so only this shows the recall."""
    examples = shutil.copytree(STORED / "examples", tmp_path / "history/examples")
    installed.run(*NIGHTLY, "reference", "--checks=batch,metadata", cwd=tmp_path)
    left = {law: len(scenarios_in(examples, law)) for law in LAWS}
    assert left == {"batch": 0, "metadata": 0, "decoding": 2, "sampling": 1}


@pytest.fixture(scope="module")
def backend_night(installed, tmp_path_factory):
    """The working folder after a night on a sound transformers, with the released backend."""
    folder = tmp_path_factory.mktemp("backend")
    shutil.copytree(STORED / "transformers_examples", folder / "history/examples")
    # The backend is laid out as pip would install it, in a folder that only this night has.
    site = shutil.copytree(STORED / "transformers_backend", folder / "site")
    project = tomllib.loads((site / "pyproject.toml").read_text())["project"]
    ((group, points),) = project["entry-points"].items()
    info = site / "mtpcheck_transformers-0.1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\n")
    (info / "entry_points.txt").write_text(f"[{group}]\ntransformers = {points['transformers']}\n")
    command = [*NIGHTLY, "transformers", "--checks=decoding", "--out=out"]
    installed.run(*command, cwd=folder, PYTHONPATH=site)
    return folder


def test_the_released_example_backend_passes(backend_night):
    result = json.loads((backend_night / "out/transformers/result.json").read_text())
    assert result["engine"]["runner"] == "AssistedGeneration"
    assert (result["checks"][0]["check"], result["checks"][0]["verdict"]) == ("decoding", "pass")


def test_a_backends_stored_scenario_that_passes_is_deleted(backend_night):
    assert scenarios_in(STORED / "transformers_examples", "decoding")
    assert scenarios_in(backend_night / "history/examples", "decoding") == []


def test_a_correct_engine_has_no_drop_against_the_stored_nights(installed, tmp_path):
    """The built-in drafter has other weights than in the release, and must draft as well."""
    shutil.copytree(STORED / "history", tmp_path / "history")
    installed.run(*NIGHTLY, "reference", "--checks=decoding", "--out=out", cwd=tmp_path)
    checks = json.loads((tmp_path / "out/reference/result.json").read_text())["checks"]
    assert {check["check"]: check["verdict"] for check in checks}["acceptance"] == "pass"
