"""A scenario reports the same, whether it computed a shared result or found it."""

import pytest

from mtpcheck._internal.worker.shared_cache import SharedCache
from mtpcheck._internal.worker.trace import TRACE, Trace


@pytest.fixture(autouse=True)
def empty_trace():
    TRACE.take()
    yield
    TRACE.take()


def compute():
    TRACE.add(Trace({"mtp.py:7": None}, {"a stand-in has changed"}))
    return [1, 2]


def test_another_worker_finds_the_result_without_computing_it(tmp_path):
    SharedCache(tmp_path).get("key", compute)
    assert SharedCache(tmp_path).get("key", pytest.fail) == [1, 2]


def test_another_key_is_computed_again(tmp_path):
    SharedCache(tmp_path).get(("alone", 1), compute)
    assert SharedCache(tmp_path).get(("alone", 2), list) == []


def test_a_hit_adds_the_lines_and_doubts_of_the_computation_and_no_others(tmp_path):
    TRACE.probes["earlier.py:1"] = None
    SharedCache(tmp_path).get("key", compute)
    assert TRACE.take().probes.keys() == {"earlier.py:1", "mtp.py:7"}
    SharedCache(tmp_path).get("key", pytest.fail)
    assert TRACE.take() == Trace({"mtp.py:7": None}, {"a stand-in has changed"})


def test_a_crash_comes_again_for_every_scenario_that_needs_the_result(tmp_path):
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            SharedCache(tmp_path).get("key", lambda: 1 // 0)
