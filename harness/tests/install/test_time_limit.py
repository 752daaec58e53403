"""A request's time limit, on a clock that the test moves."""

from types import SimpleNamespace

import pytest

from mtpcheck._internal.install.time_limit import TimeLimit


@pytest.fixture
def clock():
    return SimpleNamespace(now=0)


@pytest.fixture
def limit(clock):
    return TimeLimit(60, 600, lambda: clock.now)


def test_fifteen_slow_starts_are_no_hang_but_the_time_between_them_counts(clock, limit):
    for _ in range(15):
        limit.set_starting(True)
        clock.now += 100
        assert limit.overrun() is None
        limit.set_starting(False)
        clock.now += 4
        assert limit.overrun() is None
    clock.now += 1
    assert limit.overrun() == "the worker gave no answer in 60 s"


def test_a_start_that_never_ends_is_a_hang(clock, limit):
    limit.set_starting(True)
    clock.now += 601
    assert limit.overrun() == "the engine did not start in 600 s"
