"""The driver for several ranks, on a toy engine whose package is this folder."""

import os
import random
import re
import signal
import threading
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from mtpcheck._internal.results.outputs import Output, RequestStep, Step
from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.search.plans.shard_edges import shard_edge_scenarios
from mtpcheck._internal.worker.engines.protocol import Options, Ranks, UnsupportedError
from mtpcheck._internal.worker.engines.vllm import parallel
from mtpcheck._internal.worker.laws.engine_package import EnginePackage, FindingError
from mtpcheck._internal.worker.laws.global_seeds import seed_global_generators
from mtpcheck._internal.worker.ranks import driver as ranks_driver
from mtpcheck._internal.worker.ranks.agreement import disagreement
from mtpcheck._internal.worker.trace import TRACE

STEP = RequestStep("A", [], 0, [5], [6, 7], [0.5])


class ToyRanks(Ranks):
    size, collectives, place = 2, re.compile(r"/threading\.py"), None

    def join(self, place):
        ToyRanks.place = place

    def fault_behind(self, error):
        return None if isinstance(error, ValueError) else error


class ToyEngine:
    """It is its own session. `output(name)` does what the name says, on rank 1 or on all."""

    capabilities = DecodingCapabilities(tolerance=1e-3, unsupported={"tensor parallelism": "off"})

    def start(self, settings, longest):
        if settings.chunk and ToyRanks.place.size > 1:
            raise (ValueError if settings.chunk == 1 else IndexError)("no shard")
        if settings.max_len:
            raise UnsupportedError("no device") if ToyRanks.place.size == 1 else IndexError
        return self

    def output(self, name):
        on_ranks, _, action = name.partition(" ")
        if str(ToyRanks.place.rank) in on_ranks:
            return getattr(self, action)()
        if "waiting" in on_ranks:
            self.collective()
        return Output([], None)

    def size(self):
        TRACE.doubts.add(f"of rank {ToyRanks.place.rank}")
        return ToyRanks.place.size

    def draw(self):
        return random.random()

    def collective(self):
        threading.Event().wait()

    def sleep(self):
        time.sleep(600)

    def spin(self):
        while True:
            pass

    def work(self):
        end = time.process_time() + 0.5
        while time.process_time() < end:
            pass
        return Output([], None)

    def crash(self):
        raise KeyError("lost")

    def exit(self):
        os._exit(3)

    def terminate(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def refuse(self):
        raise UnsupportedError("no stand-in")


@pytest.fixture
def driver(tmp_path, monkeypatch):
    monkeypatch.setattr(ranks_driver, "HANG_SECONDS", 0.2)
    ranks, before = ToyRanks(), set(psutil.Process().children())
    ranks.folder = tmp_path
    package = EnginePackage(Path(__file__).parent)
    with closing(ranks_driver.RanksDriver(ranks, ToyEngine, package)) as opened:
        yield opened
    assert set(psutil.Process().children()) <= before


def finding_of(call, *args):
    with pytest.raises(FindingError) as raised:
        call(*args)
    return raised.value.finding


def test_calls_reach_every_rank_and_the_oracle_has_one(driver):
    with TRACE.part() as trace:
        assert driver.start(Settings(), 8).output("01 size") == 2
    assert trace.doubts == {"of rank 0", "of rank 1"}
    assert driver.oracle.start(Settings(), 8).output("0 size") == 1
    assert driver.capabilities.unsupported == {}
    TRACE.take()


def test_seeding_the_law_seeds_the_ranks(driver):
    def draw(work):
        session = driver.start(Settings(), 8)
        seed_global_generators(work)
        return session.output("01 draw")

    assert draw("a") == draw("a") != draw("b")


@pytest.mark.parametrize(
    ("action", "rule", "words", "subject"),
    [
        ("1,waiting sleep", "hang", "rank 1 of 2 hangs, in sleep()", "sleep()"),
        ("0 collective", "hang", "rank 1 leaves out a collective", "collective()"),
        ("01 collective", "hang", "the ranks wait for each other", "collective()"),
        ("1,waiting crash", "crash", "raises KeyError", "KeyError in crash"),
        ("1,waiting exit", "worker-died", "rank 1 of 2 exited with status 3", "rank"),
        ("1 terminate", "worker-died", "rank 1 of 2 was killed by signal 9", "rank"),
        ("1 size", "ranks-disagree", "Ranks 0 and 1 disagree", "output"),
    ],
)
def test_a_failure_ends_the_session_and_the_next_one_works(driver, action, rule, words, subject):
    session = driver.start(Settings(), 8)
    finding = finding_of(session.output, action)
    assert finding.rule == rule
    assert words in finding.message
    assert finding.subject.startswith(subject)
    assert finding_of(session.output, "01 size") == finding
    assert driver.start(Settings(), 8).output("01 size") == 2
    TRACE.take()


def test_after_the_same_crash_on_all_ranks_the_session_still_answers(driver):
    session = driver.start(Settings(), 8)
    finding = finding_of(session.output, "01 crash")
    assert (finding.path, finding.notes[0].text) == ("worker/test_ranks.py", "rank 0 and 1 of 2")
    assert session.output("none") == Output([], None)


def test_a_slow_rank_does_not_hang(driver):
    assert driver.start(Settings(), 8).output("1 work") == Output([], None)


def test_a_refusal_on_one_rank_is_no_hang_of_the_other(driver):
    with pytest.raises(UnsupportedError, match="on 2 ranks, no stand-in"):
        driver.start(Settings(), 8).output("1,waiting refuse")


def test_a_failed_start_is_a_finding_only_if_one_rank_starts_and_it_is_no_refusal(driver):
    assert finding_of(driver.start, Settings(chunk=2), 8).rule == "crash"
    with pytest.raises(UnsupportedError, match="no shard"):
        driver.start(Settings(chunk=1), 8)
    with pytest.raises(UnsupportedError, match="no device"):
        driver.start(Settings(max_len=4), 8)


def test_at_the_time_limit_the_stack_is_that_of_the_rank_that_spins(driver, monkeypatch):
    class KilledError(Exception):
        pass

    def write(text):
        raise KilledError(text)

    session, main = driver.start(Settings(), 8), threading.get_ident()
    monkeypatch.setattr("sys.stderr.write", write)
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    signal.pthread_kill(main, signal.SIGUSR1)
    try:
        with pytest.raises(KilledError, match="in spin"):
            session.output("1,waiting spin")
    finally:
        signal.sigtimedwait([signal.SIGUSR1], 0)
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"proposed": [6, 8]}, "proposed"),
        ({"new_tokens": [5, 6]}, "new_tokens"),
        ({"logit_margins": [0.6]}, "logit_margins"),
        ({"logit_margins": [float("nan")]}, "logit_margins"),
    ],
)
def test_a_disagreement_names_the_request_and_the_field(change, field):
    steps = [Step([STEP]), Step([STEP]), Step([replace(STEP, **change)])]
    finding = disagreement(steps, "step", 1e-3)
    assert finding.message == f"Ranks 0 and 2 disagree on request A's '{field}'."
    assert [note.text for note in finding.notes] == [str(getattr(STEP, field)), str(change[field])]


def test_rounding_is_no_disagreement():
    rounded = replace(STEP, logit_margins=[0.5001])
    assert disagreement([Step([STEP]), Step([rounded])], "step", 1e-3) is None


def test_a_scenario_has_the_tokens_on_both_sides_of_each_cut():
    assert shard_edge_scenarios(256, ranks=1) == []
    (scenario,) = shard_edge_scenarios(100, ranks=2)
    forced = [request.params.logit_bias[0].token for request in scenario.requests]
    assert forced == sorted(scenario.requests[0].prompt) == [0, 49, 50, 63, 64, 99]


@pytest.mark.parametrize(
    ("arguments", "device", "words"),
    [
        ({"data_parallel_size": 2}, None, "does not run data parallelism"),
        ({"pipeline_parallel_size": 2, "tensor_parallel_size": 2}, None, "pipeline parallelism"),
        ({"tensor_parallel_size": "two"}, None, "no number from 1 to 8"),
        ({"tensor_parallel_size": 0}, None, "no number from 1 to 8"),
        ({"tensor_parallel_size": 2}, "cuda", "only on the CPU"),
    ],
)
def test_parallelism_that_vllm_cannot_run_here_is_refused(tmp_path, arguments, device, words):
    with pytest.raises(UnsupportedError, match=words):
        parallel.ranks_for(Options(tmp_path, device=device, engine_args=arguments))


def test_outside_the_ranks_vllm_gets_the_arguments_of_one():
    speculative = {"method": "eagle", "draft_tensor_parallel_size": 2}
    given = {"tensor_parallel_size": 2, "block_size": 32, "speculative_config": speculative}
    own = parallel.arguments_of_this_process(given)
    assert own == {"block_size": 32, "speculative_config": {"method": "eagle"}}


def test_each_rank_gets_a_head_of_a_shrunk_recurrent_layer():
    config = {"text_config": {"linear_num_key_heads": 1, "head_dim": 32}}
    assert parallel.divisible(config, {}) == config
    widened = parallel.divisible(config, {"tensor_parallel_size": 2})
    assert widened == {"text_config": {"linear_num_key_heads": 2, "head_dim": 32}}
