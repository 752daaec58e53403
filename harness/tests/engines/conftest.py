"""Fixtures for the tests on real engines."""

from contextlib import contextmanager

import pytest

from mtpcheck._internal.commands.replay import outcome_of_replay, scenario_of
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.results.replay import EngineChoice, load_replay
from mtpcheck._internal.search.judge import Judge
from mtpcheck_testkit.scratch import linked_copy, rewrite


@pytest.fixture(scope="session")
def scratch_copy(tmp_path_factory):
    """Give a function that copies an engine's package, edits files, and returns the copy's root.

    `changes` maps each file's name to a function from its old text to its new text.
    """

    def make(package, changes):
        copy = linked_copy(package, tmp_path_factory.mktemp("scratch"))
        for name, change in changes.items():
            rewrite(copy / name, change)
        return copy.parent

    return make


@pytest.fixture(scope="session")
def started(fastdeploy_python, tmp_path_factory):
    """Give a context manager that starts a pool of workers on a checkout of FastDeploy."""

    @contextmanager
    def start(root, model=None, **args):
        engine = find_engine(EngineChoice(str(root), str(fastdeploy_python), model, args=args))
        with WorkerPool(
            engine, tmp_path_factory.mktemp("log") / "worker.log", timeout=300
        ) as worker:
            yield worker

    return start


@pytest.fixture(scope="session")
def replay_all(tmp_path_factory):
    """Give a function that returns the verdicts of replay files, importing the engine only once."""

    def replay(files, root, python):
        engine = find_engine(EngineChoice(str(root), str(python)))
        replays, verdicts = [load_replay(file) for file in files], []
        laws = sorted({stored.finding.check for stored in replays})
        log = tmp_path_factory.mktemp("log") / "worker.log"
        with WorkerPool(engine, log, preload=laws) as pool:
            for stored in replays:
                scenario = scenario_of(stored)
                judgement = Judge(pool, stored.finding.check).judge(scenario)
                outcome = outcome_of_replay(stored.finding, scenario, judgement)
                verdicts.append(outcome.run.checks[0].verdict)
        return verdicts

    return replay
