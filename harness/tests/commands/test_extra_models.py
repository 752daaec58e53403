"""`decoding` on extra models, behind each kind of gate.

The reference engine stands for an engine with several models. Its arguments tell them apart, and
code that is appended to its package gives each its own bug.
"""

import importlib.util
import io
import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import strategies as st

from mtpcheck._internal.commands.budget import NOT_SHRUNK, Budget
from mtpcheck._internal.commands.extra_models import choice
from mtpcheck._internal.commands.extra_models.changed import ChangedCode
from mtpcheck._internal.commands.extra_models.merge import merge_witnesses
from mtpcheck._internal.commands.faults.definitions import inject, load_faults
from mtpcheck._internal.commands.plan import Plan
from mtpcheck._internal.commands.run import run_engine
from mtpcheck._internal.commands.run_folder import RunFolder
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.results.replay import EngineChoice, load_replay
from mtpcheck._internal.results.shards import merge_shards
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.scenarios.extra_models import ExtraModel, RegisteredModel
from mtpcheck._internal.search import law_run, profiles
from mtpcheck._internal.search.patch import steer
from mtpcheck._internal.search.patch.changes import Patch
from mtpcheck._internal.search.plans.registry import LawPlan
from mtpcheck._internal.search.witnesses import named_by_features
from mtpcheck._internal.worker.engines.fastdeploy.spec import FASTDEPLOY
from mtpcheck._internal.worker.engines.vllm.spec import VLLM
from mtpcheck_testkit.git_history import Repo

pytestmark = pytest.mark.xdist_group("extra models")

BUGGY, REFUSED, RARE, UNTOUCHED, BROKEN, ADDED = (f"default seed={n}" for n in range(1, 7))
EXTRA_MODELS = tuple(ExtraModel(None, {"seed": n}, in_ci=n in (1, 2, 5, 6)) for n in range(1, 7))
#: Every model has this bug.
SHARED = "last-draft-never-accepted"
MODELS = """
from mtpref._llm import LLM as _LLM
_start, _step = _LLM.__init__, _LLM.step

def _start_model(self, *args, seed=0, **kwargs):
    if seed in REFUSED_SEEDS:
        raise ValueError("this model needs another device")
    _start(self, *args, **kwargs)
    self.kind = seed

def _step_model(self):
    if self.kind == 1 and self._config.async_scheduling:
        raise KeyError("an old bug")
    if self.kind == 3:
        from mtpref._rare import step
        step()
    return _step(self)

_LLM.__init__, _LLM.step = _start_model, _step_model
REFUSED_SEEDS = (2, 6)
"""
REQUESTS = (Request((5, 6), 6, accept=(2, 0)),)
SCENARIOS = [
    DecodingScenario(Settings(2, prefix_cache=True), REQUESTS),
    DecodingScenario(Settings(1), (Request((5, 6), 4, accept=(0,)),)),
    DecodingScenario(Settings(async_scheduling=True), REQUESTS),
]


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A git checkout whose work tree breaks two models and adds one. Its other bugs are old."""
    repo = Repo(tmp_path_factory.mktemp("checkout"))
    reference = Path(importlib.util.find_spec("mtpref").origin).parent
    package = inject(load_faults([SHARED])[0].edits, reference, repo.path)
    source = (package / "__init__.py").read_text() + MODELS
    (package / "__init__.py").write_text(source)
    (package / "_rare.py").write_text("def step():\n    return 1\n")
    (repo.path / ".gitignore").write_text("__pycache__\n")
    repo.commit("start")
    (package / "__init__.py").write_text(source.replace("(2, 6)", "(2, 5)"))
    (package / "_rare.py").write_text("def step():\n    return 1 // 0\n")
    return repo


@pytest.fixture(scope="module")
def run(checkout, tmp_path_factory):
    """Give a function that runs `decoding` with a plan of three scenarios."""
    found = find_engine(EngineChoice(str(checkout.path)))
    engine = replace(found, spec=replace(found.spec, extra_models=EXTRA_MODELS))
    plan = LawPlan(SCENARIOS, st.just(SCENARIOS[0]))
    log, changed = tmp_path_factory.mktemp("log") / "worker.log", [engine.package / "__init__.py"]

    def run_decoding(alone=False, **options):
        chosen = replace(engine, without_extra_models=alone)
        with RunFolder(tmp_path_factory.mktemp("out")) as folder:
            asked = Plan(("decoding",), jobs=2, **options)
            result = run_engine(chosen, asked, folder, Progress(io.StringIO()), pool)
        result.folder = folder.path
        return result

    with (
        pytest.MonkeyPatch.context() as patch,
        WorkerPool(engine, log, jobs=2, also_cover=[*changed, engine.package / "_rare.py"]) as pool,
    ):
        patch.setattr(law_run, "plan_law", lambda *args: plan)
        patch.setattr(law_run, "plan_extra_model", lambda *args: plan)
        patch.setattr("mtpcheck._internal.commands.runner.Runner._measure", lambda _, r: (r, None))
        patch.setitem(profiles.MIN_CASES, "decoding", 1)
        patch.setitem(steer.STEERED_EXAMPLES, "decoding", {"quick": 0, "ci": 0, "nightly": 0})
        yield run_decoding


@pytest.fixture(scope="module")
def plain(run):
    return run()


def verdicts(result):
    return {model.name: model.verdict for model in result.checks[0].models}


def models_of(findings):
    return sorted(finding.models for finding in findings)


def test_a_shared_bug_is_one_finding_that_lists_its_models(plain):
    assert models_of(plain.findings) == [("default", BUGGY, ADDED), (BUGGY,)]


def test_a_replay_file_names_the_first_model_of_its_finding(plain):
    for finding in plain.findings:
        args = load_replay(plain.folder / finding.replay).found_on.args
        assert args == ({} if "default" in finding.models else {"seed": 1})


def test_a_model_that_cannot_run_is_listed_with_the_cause(plain):
    assert list(verdicts(plain)) == ["default", BUGGY, REFUSED, BROKEN, ADDED]
    refused = plain.checks[0].models[2]
    assert (refused.verdict, "needs another device" in refused.reason) == ("not-run", True)


def test_shards_keep_the_models_of_both(plain):
    other = [replace(f, models=()).on_models([RARE]) for f in plain.findings]
    merged = merge_shards([plain, replace(plain, findings=other, seed=1)])
    assert models_of(merged.findings) == [("default", BUGGY, ADDED, RARE), (BUGGY, RARE)]
    assert verdicts(merged) == verdicts(plain)


def test_since_adds_the_model_that_runs_changed_code_and_knows_old_bugs(run):
    result = run(since="HEAD")
    assert [(f.path, f.models) for f in result.errors] == [("mtpref/_rare.py", (RARE,))]
    known = [finding for finding in result.findings if finding.known]
    assert models_of(known) == [("default", BUGGY, ADDED), (BUGGY,)]
    assert UNTOUCHED not in verdicts(result)
    assert {file.path: file.reached for file in result.gate.patch}["mtpref/_rare.py"] == (2,)
    (stopped,) = [note.text for note in result.checks[0].notes if note.label == "no longer runs"]
    assert stopped.startswith(f"on {BROKEN},")


def test_a_baseline_gates_the_models_that_it_has_recorded(run, tmp_path):
    path = tmp_path / "known.json"
    run(alone=True, baseline=path, update_baseline=True)
    before_extra_models = run(baseline=path)
    assert before_extra_models.exit_status() == 0
    (own,) = [f for f in before_extra_models.findings if f.models == (BUGGY,)]
    assert any("no record of this model" in note.text for note in own.notes)

    assert run(baseline=path, update_baseline=True).exit_status() == 0
    alone = run(alone=True, baseline=path, update_baseline=True)
    assert (alone.exit_status(), alone.gate.fixed, alone.gate.not_rechecked) == (0, (), ())
    document = json.loads(path.read_text())
    entries = [entry for entry in document["known"] if entry["rule"] != "crash"]
    assert len(entries) == len(document["known"]) - 1
    (added,) = [record for record in document["laws"] if record["model"] == ADDED]
    laws = [*document["laws"], added | {"model": BROKEN}]  # as if that model had run then
    path.write_text(json.dumps(document | {"known": entries, "laws": laws}))
    result = run(baseline=path)
    assert models_of(result.errors) == [(BUGGY,)]
    (stopped,) = [note.text for note in result.checks[0].notes if note.label == "no longer runs"]
    assert stopped.startswith(f"on {BROKEN},")

    run(baseline=path, update_baseline=True)
    laws = json.loads(path.read_text())["laws"]
    assert [record["model"] for record in laws if not record["outcomes"]] == [BROKEN]


def test_models_that_the_budget_leaves_out_are_listed(run, monkeypatch):
    monkeypatch.setattr("mtpcheck._internal.commands.runner._SHARE_FOR_EXTRA_MODELS", 0)
    result = run(profile="nightly", budget=Budget.of(600))
    reasons = {model.name: model.reason for model in result.checks[0].models[1:]}
    assert reasons == {extra.name: "the time budget ran out" for extra in EXTRA_MODELS}


@pytest.mark.parametrize(
    ("spec", "model", "args", "profile", "expected"),
    [
        (VLLM, None, {}, "ci", True),
        (VLLM, None, {"block_size": 32}, "nightly", True),
        (VLLM, None, {}, "quick", False),
        (VLLM, "default", {}, "ci", False),
        (VLLM, "tiny:Glm4MoeForCausalLM", {}, "ci", False),
        (VLLM, None, {"method": "ngram"}, "ci", False),
        (FASTDEPLOY, None, {"speculative_config": {"num_speculative_tokens": 1}}, "ci", True),
        (FASTDEPLOY, None, {"speculative_config": {"method": "mtp"}}, "ci", False),
    ],
)
def test_naming_a_model_or_a_drafter_leaves_out_the_others(spec, model, args, profile, expected):
    engine = replace(find_engine(EngineChoice(model=model, args=args)), spec=spec)
    assert choice.has_extra_models(engine, profile) is expected


def symptom(rule, known=False, **settings):
    finding = Finding("decoding", rule, "error", "", subject="token_ids", known=known)
    return named_by_features(finding, DecodingScenario(Settings(**settings), (Request((5,), 2),)))


@pytest.mark.parametrize(
    ("first", "other", "default_shows", "is_one"),
    [
        ("default", symptom("wrong-end", drafts=2), False, True),
        ("default", symptom("wrong-token", drafts=1, chunk=3), True, True),
        ("default", symptom("wrong-token", drafts=1, chunk=3), False, False),
        ("default", symptom("wrong-token", known=True, drafts=1), True, False),
        ("hybrid", symptom("wrong-token", drafts=2), False, True),
        ("hybrid", symptom("wrong-end", drafts=1), False, False),
    ],
)
def test_which_symptoms_of_two_models_are_one_bug(first, other, default_shows, is_one):
    found = [(first, [symptom("wrong-token", drafts=1)]), ("latent", [other])]
    assert len(merge_witnesses(found, lambda scenario: default_shows)) == (1 if is_one else 2)


def test_a_symptom_that_was_not_shrunk_is_not_taken_for_a_bug_without_features():
    shrunk = symptom("wrong-token", drafts=1, chunk=3)
    unshrunk = replace(shrunk, finding=replace(shrunk.finding, subject="token_ids"))
    found = [("sinks", [symptom("wrong-token")]), ("latent", [unshrunk]), ("lite", [unshrunk])]
    plain, other = merge_witnesses(found, lambda scenario: False)
    assert (plain.finding.models, other.finding.models) == (("sinks",), ("latent", "lite"))
    assert (other.finding.subject, other.scenario) == (shrunk.finding.subject, shrunk.scenario)
    assert NOT_SHRUNK in other.finding.notes


def test_a_change_chooses_the_models_that_it_defines_names_or_is_imported_by(tmp_path):
    files = {
        "new.py": "def f():\n    return 1\n",
        "layer.py": "def g():\n    return 2\n",
        "table.py": "KIND = 'Named'\n",
        "block.py": "def h():\n    from . import (\n        layer,\n    )\n",
        "user.py": "from engine.block import h\n",
        "other.py": "import os\n",
    }
    (tmp_path / "engine").mkdir()
    for name, text in files.items():
        (tmp_path / "engine" / name).write_text(text)
    modules = {"Plain": "new", "New": "new", "User": "user", "Named": "gone", "Other": "other"}
    registered = [
        RegisteredModel(ExtraModel(name), (name,), (f"engine.{module}",), name != "Plain")
        for name, module in modules.items()
    ]
    lines = {"engine/new.py": {2}, "engine/layer.py": {2}, "engine/table.py": {1}}
    code = ChangedCode(Patch(tmp_path, lines), {})
    assert [one.extra.name for one in code.named_models(registered)] == ["New", "Named"]
    assert [model.extra.name for model in code.nearby_models(registered, {})] == ["New", "User"]
    without_drafters = [
        RegisteredModel(ExtraModel(name), (name,), (f"engine.{name}",), False)
        for name in ("user", "block", "other")
    ]
    assert [model.extra.name for model in code.nearby_models(without_drafters, {})] == ["block"]
