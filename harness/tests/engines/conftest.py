import pytest

from mtpcheck._internal.commands.replay import outcome_of_replay, scenario_of
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.results.replay import EngineChoice, load_replay
from mtpcheck._internal.search.judge import Judge
from mtpcheck_testkit.scratch import linked_copy, rewrite


@pytest.fixture(scope="session")
def scratch_copy(tmp_path_factory):
    """Copies a real engine's package, and passes each named file's text through a function."""

    def make(package, changes):
        copy = linked_copy(package, tmp_path_factory.mktemp("scratch"))
        for name, change in changes.items():
            rewrite(copy / name, change)
        return copy.parent

    return make


@pytest.fixture(scope="session")
def replay_all(tmp_path_factory):
    """The verdicts of several replay files, from one start of the engine."""

    def replay(files, root, python):
        engine = find_engine(EngineChoice(str(root), str(python)))
        verdicts = []
        with WorkerPool(engine, tmp_path_factory.mktemp("log") / "worker.log") as worker:
            for stored in map(load_replay, files):
                scenario = scenario_of(stored)
                judgement = Judge(worker, stored.finding.check).judge(scenario)
                verdicts.append(
                    outcome_of_replay(stored.finding, scenario, judgement).run.checks[0].verdict
                )
        return verdicts

    return replay
