"""Runs at most `jobs` tasks at once, the most urgent first.

A task here sends one request to a worker process and waits for the reply, so the number of jobs is
the number of cores that a run keeps busy.
"""

import heapq
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeVar

T = TypeVar("T")

#: A caller that has just got a result usually submits its next task within milliseconds. A thread
#: waits this long for that task before it takes a less urgent one, which may run for seconds.
_GRACE_SECONDS = 0.02


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(order=True)
class _Task:
    priority: int
    number: int
    function: Callable[[], Any] = field(compare=False)
    future: Future[Any] = field(compare=False)


class Scheduler:
    """A thread pool with priorities. The lowest number is the most urgent."""

    def __init__(self, jobs: int) -> None:
        self.jobs = jobs
        self._queue: list[_Task] = []
        self._numbers = count()
        self._changed = threading.Condition()
        self._threads: list[threading.Thread] = []
        self._closed = False

    def run(self, function: Callable[[], T], priority: int) -> T:
        """Wait for a free job, and return the function's result. One job needs no thread."""
        return function() if self.jobs == 1 else self.submit(function, priority).result()

    def submit(self, function: Callable[[], T], priority: int) -> Future[T]:
        future: Future[T] = Future()
        with self._changed:
            if self._closed:
                future.cancel()
                return future
            heapq.heappush(self._queue, _Task(priority, next(self._numbers), function, future))
            if len(self._threads) < self.jobs:
                self._threads.append(threading.Thread(target=self._work, daemon=True))
                self._threads[-1].start()
            self._changed.notify_all()
        return future

    def close(self) -> None:
        """Cancel the tasks that have not started, and wait for the others."""
        with self._changed:
            self._closed = True
            for task in self._queue:
                task.future.cancel()
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        task = None
        while task := self._next_task(task):
            try:
                task.future.set_result(task.function())
            except BaseException as error:
                task.future.set_exception(error)

    def _next_task(self, last: _Task | None) -> _Task | None:
        with self._changed:
            if last:
                self._changed.wait_for(lambda: self._has_task(last.priority), _GRACE_SECONDS)
            while True:
                self._changed.wait_for(lambda: self._closed or self._queue)
                if self._closed:
                    return None
                task = heapq.heappop(self._queue)
                if task.future.set_running_or_notify_cancel():
                    return task

    def _has_task(self, priority: int) -> bool:
        """Say whether a task is waiting that is at least this urgent."""
        while self._queue and self._queue[0].future.cancelled():
            heapq.heappop(self._queue)
        return bool(self._queue) and self._queue[0].priority <= priority
