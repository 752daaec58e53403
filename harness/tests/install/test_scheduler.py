"""The scheduler keeps to its number of jobs, and runs the most urgent task first."""

import threading
from concurrent.futures import CancelledError
from contextlib import closing
from functools import partial

import pytest

from mtpcheck._internal.install.scheduler import Scheduler

WAIT = 60


@pytest.fixture
def scheduler():
    with closing(Scheduler(2)) as opened:
        yield opened


@pytest.fixture
def occupied(scheduler):
    """Both jobs are busy, each until its event is set."""
    started, events = threading.Barrier(3), [threading.Event(), threading.Event()]
    for event in events:
        scheduler.submit(lambda event=event: (started.wait(WAIT), event.wait(WAIT)), 0)
    started.wait(WAIT)
    yield events
    for event in events:
        event.set()


def test_a_task_waits_while_every_job_is_busy(scheduler, occupied):
    third = scheduler.submit(lambda: "ran", 0)
    with pytest.raises(TimeoutError):
        third.result(0.2)
    occupied[0].set()
    assert third.result(WAIT) == "ran"


def test_tasks_run_by_priority_and_then_in_the_order_of_arrival(scheduler, occupied):
    order = []
    priorities = {"late": 9, "first": 1, "second": 1}
    tasks = [scheduler.submit(partial(order.append, n), p) for n, p in priorities.items()]
    occupied[0].set()
    tasks[0].result(WAIT)
    assert order == ["first", "second", "late"]


def test_a_cancelled_task_never_runs(scheduler, occupied):
    ran = []
    scheduler.submit(partial(ran.append, "cancelled"), 0).cancel()
    occupied[0].set()
    scheduler.run(partial(ran.append, "later"), 1)
    assert ran == ["later"]


def test_an_exception_reaches_the_caller(scheduler):
    with pytest.raises(ZeroDivisionError):
        scheduler.run(lambda: 1 // 0, 0)


def test_a_closed_scheduler_cancels_new_tasks(scheduler):
    scheduler.close()
    with pytest.raises(CancelledError):
        scheduler.run(list, 0)


def test_one_job_runs_its_task_in_the_calling_thread():
    assert Scheduler(1).run(threading.current_thread, 0) is threading.current_thread()
