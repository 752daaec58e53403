"""Single steps of a gated run, with made-up results in place of an engine's."""

import io
from dataclasses import replace
from unittest.mock import MagicMock, Mock

import pytest

from mtpcheck._internal.commands.budget import OUT_OF_TIME
from mtpcheck._internal.commands.gate import since
from mtpcheck._internal.commands.gate.revision import Revision
from mtpcheck._internal.commands.gate.revision_cache import CheckAtRevision
from mtpcheck._internal.commands.no_gate import STOPPED_RUNNING, NoGate
from mtpcheck._internal.commands.plan import Plan
from mtpcheck._internal.commands.runner import Runner
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.results.model import CheckResult, Finding
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.search.witnesses import Witness

SCENARIO = DecodingScenario(Settings(), (Request((5,), 4),))
DIED = Finding("decoding", "worker-died", "error", "", subject="worker")
PLAN = Plan(("decoding",), "quick", jobs=1)


@pytest.fixture(scope="module")
def engine():
    return find_engine(EngineChoice())


@pytest.mark.parametrize("known", [True, False])
def test_acceptance_is_measured_beside_a_known_death_of_a_worker(engine, monkeypatch, known):
    result, gate = CheckResult("decoding", "pass", cases=1), NoGate()
    gate.search = lambda law: (result, [Witness(replace(DIED, known=known), SCENARIO)])
    monkeypatch.setattr(Runner, "_import_engine", Mock())
    monkeypatch.setattr(Runner, "_measure", measure := Mock(return_value=(result, None)))
    Runner(engine, PLAN, MagicMock(), Progress(io.StringIO()), gate).run()
    assert measure.called == known


@pytest.mark.parametrize(
    ("own_failures", "was_stopped", "cases", "reason", "is_worse"),
    [
        ([], False, 3, "a kernel cannot be interpreted", True),
        ([DIED], True, 3, "a kernel cannot be interpreted", False),
        ([DIED], True, 0, "it does not start", True),
        ([DIED], False, 3, OUT_OF_TIME, False),
    ],
)
def test_a_model_with_a_known_bug_is_worse_only_if_it_has_begun_to_stop(
    engine, monkeypatch, own_failures, was_stopped, cases, reason, is_worse
):
    then = MagicMock()
    then.__enter__.return_value = then
    then.checks.__getitem__.return_value = CheckAtRevision(
        CheckResult("decoding", "fail"), (), was_stopped=was_stopped
    )
    monkeypatch.setattr(since, "revision_of", lambda *args: Revision("main", "", engine, ""))
    monkeypatch.setattr(since, "RevisionRun", lambda *args: then)
    gate = since.SinceGate(engine, PLAN, "main", Progress(io.StringIO()))
    known = [Witness(replace(DIED, known=True), SCENARIO)]
    gate._search_against = lambda *args: (CheckResult("decoding", "not-run", reason, cases), known)
    check, _ = gate.search_extra_model(Mock(judgements={SCENARIO: Judgement(own_failures)}))
    assert [note.label for note in check.notes] == ([STOPPED_RUNNING] if is_worse else [])
