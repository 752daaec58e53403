"""What a worker replies when its set-up fails, or leaves a doubt."""

from dataclasses import asdict
from types import SimpleNamespace

import pytest

from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.scenarios.batch import BatchScenario, Op
from mtpcheck._internal.worker import handlers
from mtpcheck._internal.worker.engines.protocol import Backend
from mtpcheck._internal.worker.trace import TRACE

SCENARIO = asdict(BatchScenario((Op("add", "A"),)))


class BrokenImport(Backend):
    def __init__(self):
        pass

    def preload(self, law):
        raise ImportError("the real cause")

    def batch(self):
        raise RuntimeError("the operator is already registered")


@pytest.fixture
def start(monkeypatch, tmp_path):
    def start(backend, preload=()):
        monkeypatch.setattr(handlers, "load_backend", lambda *arguments: backend)
        monkeypatch.setattr(handlers.line_coverage, "cover", lambda files: None)
        return handlers.Handlers("", None, None, {"shared_folder": str(tmp_path)}, preload)

    yield start
    TRACE.take()


def test_a_failed_set_up_names_the_error_of_the_first_import(start):
    with pytest.raises(ImportError, match="the real cause"):
        start(BrokenImport(), preload=["batch"]).set_up("batch")


@pytest.fixture
def doubted_in_set_up(start, monkeypatch):
    """A worker whose law had a doubt while it was set up, and finds a bug."""
    finding = Finding("batch", "wrong-owner", "error", "", subject="seeds")
    law = SimpleNamespace(judge=lambda scenario: Judgement([finding]))
    monkeypatch.setattr(handlers, "BatchLaw", lambda *arguments: law)
    backend = SimpleNamespace(
        batch=lambda: TRACE.doubts.add("noisy"), forget_earlier_scenarios=lambda: None
    )
    worker = start(backend)
    worker.set_up("batch")
    TRACE.take()
    return worker


def test_a_doubt_from_the_set_up_counts_for_every_scenario(doubted_in_set_up):
    assert doubted_in_set_up.judge("batch", SCENARIO)["doubts"] == ["noisy"]
