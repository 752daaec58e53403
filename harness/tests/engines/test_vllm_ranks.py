"""`decoding` on two ranks of vLLM passes, and catches each way in which ranks can go wrong."""

import time
from pathlib import Path

import psutil
import pytest

from mtpcheck._internal.install import environments
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.search.judge import Judge
from mtpcheck_testkit.vllm_rank_mistakes import RUNNER, MistakenCopy

pytestmark = pytest.mark.engine

GREEDY = DecodingScenario(Settings(drafts=1), (Request((7, 200, 9), 3, Params(logprobs=1)),))
WITH_GRAPHS = DecodingScenario(Settings(drafts=1, graph_padding=True), GREEDY.requests)
SAMPLED = DecodingScenario(
    Settings(drafts=1), (Request((7, 200, 9), 3, Params(temperature=2.0, seed=1)),)
)


@pytest.fixture(scope="module")
def copy(vllm_python, tmp_path_factory):
    if not Path(vllm_python).parents[1].with_name("vllm-0.35.0").exists():
        pytest.skip("not run: it needs `mtpcheck setup vllm@0.35.0`")
    python = str(environments.python_for("vllm@0.35.0"))
    return MistakenCopy(python, tmp_path_factory.mktemp("ranks"))


@pytest.fixture(scope="module")
def pool(copy, tmp_path_factory):
    log = tmp_path_factory.mktemp("log") / "worker.log"
    with WorkerPool(copy.engine, log, timeout=300, preload=["decoding"]) as opened:
        yield opened


@pytest.fixture(scope="module")
def first_finding(copy, pool):
    def judge(mistake, scenario=GREEDY):
        with copy.switched_on(mistake):
            return Judge(pool, "decoding").judge(scenario).findings[0]

    return judge


def test_two_ranks_with_graphs_give_the_output_of_one(pool):
    judge = Judge(pool, "decoding")
    judgement = judge.judge(WITH_GRAPHS)
    assert judgement.findings == []
    assert (judgement.counts["tokens"].judged, judgement.mix["graph_padding"]) == (3, 1)
    assert any(judge.lines[WITH_GRAPHS].values())
    assert any("Gloo" in text for text in pool.facts["stand_ins"])


def test_the_ranks_talk_only_on_loopback(pool):
    Judge(pool, "decoding").judge(GREEDY)
    processes = psutil.Process(pool.start().pid).children(recursive=True)
    sockets = [found for process in processes for found in process.net_connections("inet")]
    assert any(found.raddr for found in sockets)
    assert {found.laddr.ip for found in sockets} <= {"127.0.0.1", "::1"}


@pytest.mark.parametrize(
    ("mistake", "scenario", "rule"),
    [
        ("each rank drafts from its own shard of the vocabulary", GREEDY, "ranks-disagree"),
        ("each rank draws its own seed for an unseeded request", SAMPLED, "ranks-disagree"),
        ("every rank loads the first shard of keys and values", GREEDY, "wrong-token"),
        ("the drafter reduces a state that is already whole", GREEDY, "wrong-draft"),
    ],
)
def test_wrong_results_are_caught(first_finding, mistake, scenario, rule):
    assert first_finding(mistake, scenario).rule == rule


def test_a_collective_that_one_rank_leaves_out_is_a_hang(first_finding):
    rejecting = DecodingScenario(Settings(drafts=1), (Request((7, 200, 9), 3, accept=(0,)),))
    finding = first_finding("rank 1 skips the drafter when every draft was rejected", rejecting)
    assert finding.rule == "hang"
    assert "rank 1 leaves out a collective that rank 0 waits for" in finding.message
    assert finding.path.startswith("vllm/model_executor/")
    assert RUNNER in finding.traceback


def test_a_rank_that_dies_is_named_with_its_line(first_finding, copy):
    finding = first_finding("rank 1 aborts at a request's seed")
    assert finding.rule == "worker-died"
    assert "rank 1 of 2 was killed by signal 6" in finding.message
    lines = (copy.engine.root / finding.path).read_text().splitlines()
    assert "abort()" in lines[finding.line - 1]


def test_no_process_outlives_the_pool(pool):
    processes = psutil.Process(pool.start().pid).children(recursive=True)
    assert len(processes) >= 2
    pool.close()
    deadline = time.monotonic() + 10
    while any(map(is_running, processes)):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
