"""The pool imports an engine once, forks its workers, and leaves none behind."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest

from mtpcheck._internal.install import worker_pool
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.install.worker_pool import WorkerPool, jobs_for
from mtpcheck._internal.install.worker_process import WorkerProcess
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.scenarios.batch import BatchScenario, Op
from mtpcheck._internal.search import law_run
from mtpcheck._internal.search.judge import Judge
from mtpcheck._internal.search.law_run import run_law
from mtpcheck._internal.search.plans.registry import plan_law

SCENARIO = BatchScenario((Op("add", "A"), Op("condense")))


@pytest.fixture(scope="module")
def imports(tmp_path_factory):
    """A file that gains a line whenever the pool's engine is imported."""
    return tmp_path_factory.mktemp("imports") / "count"


@pytest.fixture(scope="module")
def shared_pool(edited, imports):
    counting = f"import os\nopen({str(imports)!r}, 'a').write('imported\\n')\n"
    engine = find_engine(EngineChoice(str(edited(("_llm.py", "import os\n", counting)))))
    with WorkerPool(engine, imports.with_name("worker.log"), jobs=2) as opened:
        yield opened


@pytest.fixture
def pool(shared_pool):
    yield shared_pool
    shared_pool.release()


def forks_of(pool):
    return psutil.Process(pool.start().pid).children()


def kill(process):
    process.send_signal(signal.SIGKILL)
    while process.status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.01)


def test_each_law_has_its_own_worker_from_one_import(pool, imports):
    pool.start()
    before = imports.read_text()
    Judge(pool, "batch").judge(SCENARIO)
    pool.describe("metadata")
    assert len(forks_of(pool)) == 2
    assert imports.read_text() == before


def test_capabilities_cross_once_and_so_does_each_scenario(pool, monkeypatch):
    commands, send = [], WorkerProcess.send

    def recording(worker, request, *descriptors):
        commands.append(request["command"])
        send(worker, request, *descriptors)

    monkeypatch.setattr(WorkerProcess, "send", recording)
    result, _ = run_law(pool, "batch", "quick", 0, lambda search: None)
    assert (commands.count("describe_law"), commands.count("judge")) == (1, result.cases)


@pytest.mark.parametrize(("in_order", "workers"), [(True, 1), (False, 2)])
def test_a_law_that_must_run_in_order_gets_one_worker(pool, monkeypatch, in_order, workers):
    def plan(*arguments):
        return replace(plan_law(*arguments), in_order=in_order)

    monkeypatch.setattr(law_run, "plan_law", plan)
    run_law(pool, "metadata", "quick", 0, lambda search: None)
    assert len(forks_of(pool)) == min(workers, pool.scheduler.jobs)


def test_a_released_law_leaves_no_process_and_no_zombie(pool):
    Judge(pool, "batch").judge(SCENARIO)
    pool.release("batch")
    assert forks_of(pool) == []


def test_a_worker_that_is_killed_while_idle_is_no_finding(pool):
    Judge(pool, "batch").judge(SCENARIO)
    kill(*forks_of(pool))
    assert Judge(pool, "batch").judge(SCENARIO).findings == []


def test_the_engine_is_imported_again_if_the_first_process_is_killed(pool, imports):
    Judge(pool, "batch").judge(SCENARIO)
    before = imports.read_text()
    kill(psutil.Process(pool.start().pid))
    assert Judge(pool, "batch").judge(SCENARIO).findings == []
    assert imports.read_text() == before + "imported\n"


@pytest.mark.parametrize("requests", [1, 2])
def test_requests_are_answered_if_the_first_process_is_killed_while_they_run(
    edited, tmp_path, requests
):
    started, doomed = tmp_path / "started", tmp_path / "doomed"
    doomed.touch()
    condense = '"""Close the gaps with the last rows."""\n'
    pause = (
        "        import os, time\n"
        f"        if open({str(doomed)!r}).read() == str(os.getppid()):\n"
        f"            print(end='.', file=open({str(started)!r}, 'a'), flush=True)\n"
        "            time.sleep(600)\n"
    )
    root = edited(("engine/_batch.py", condense, condense + pause))
    own = WorkerPool(find_engine(EngineChoice(str(root))), tmp_path / "worker.log")
    with ThreadPoolExecutor(requests) as threads, own:
        first = own.start()
        doomed.write_text(str(first.pid))
        judgements = [threads.submit(Judge(own, "batch").judge, SCENARIO) for _ in range(requests)]
        while not started.exists() or len(started.read_text()) < requests:
            assert not any(judgement.done() for judgement in judgements)
            time.sleep(0.05)
        os.kill(first.pid, signal.SIGKILL)
        assert [judgement.result().findings for judgement in judgements] == [[]] * requests


def test_a_closed_pool_leaves_no_process(tmp_path):
    before = set(psutil.Process().children(recursive=True))
    with WorkerPool(find_engine(EngineChoice()), tmp_path / "worker.log") as own:
        Judge(own, "batch").judge(SCENARIO)
        started = set(psutil.Process().children(recursive=True)) - before
    assert len(started) >= 2
    assert [process for process in started if process.is_running()] == []


def test_an_engine_that_cannot_be_forked_serves_every_law_in_one_process(tmp_path):
    engine = find_engine(EngineChoice())
    engine = replace(engine, spec=replace(engine.spec, forks=False))
    with WorkerPool(engine, tmp_path / "worker.log", jobs=2) as own:
        verdicts = [run_law(own, law, "quick", 0, id)[0].verdict for law in ("batch", "metadata")]
        assert (verdicts, forks_of(own)) == (["pass", "pass"], [])


@pytest.mark.parametrize(
    ("choice", "requested", "jobs"),
    [
        ({}, None, 4),
        ({}, 6, 6),
        ({}, 64, 8),
        ({"model": "large"}, None, 1),
        ({"model": "large"}, 2, 2),
        ({"device": "cuda"}, 2, 1),
        ({"args": {"device": "cuda"}}, 2, 1),
    ],
)
def test_the_number_of_jobs_on_eight_cores(monkeypatch, choice, requested, jobs):
    monkeypatch.setattr(worker_pool, "usable_cores", lambda: 8)
    engine = find_engine(EngineChoice())
    assert jobs_for(replace(engine, choice=replace(engine.choice, **choice)), requested) == jobs
