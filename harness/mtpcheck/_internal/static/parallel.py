"""Runs a function over some tasks on every core, and leaves no process behind.

Workers are forked, so they share the parent's index and only the results are sent back.
"""

from __future__ import annotations

import gc
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from multiprocessing.connection import Connection
    from multiprocessing.process import BaseProcess

Task = TypeVar("Task")
Result = TypeVar("Result")


def cores() -> int:
    """How many processes are worth starting.

    Without `fork` the answer is one, because each process would have to load the index again.
    """
    if not hasattr(os, "fork"):
        return 1
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def bulk_allocation() -> Iterator[None]:
    """Turn off the garbage collector, and raise the recursion limit.

    A scan builds millions of small, deeply nested objects, and none of them is garbage.
    """
    collecting, limit = gc.isenabled(), sys.getrecursionlimit()
    gc.disable()
    sys.setrecursionlimit(max(limit, 4000))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        if collecting:
            gc.enable()


def run_tasks(
    work: Callable[[Task], Result], tasks: Sequence[Task], max_workers: int
) -> list[Result]:
    """Compute `[work(task) for task in tasks]`, handing the next task to each idle worker."""
    count = min(max_workers, cores(), len(tasks))
    if count < 2:
        return [work(task) for task in tasks]
    import multiprocessing.connection  # slow to import, and a scan from the cache does not need it

    context = multiprocessing.get_context("fork")
    workers: dict[Connection, BaseProcess] = {}
    results: dict[int, Result] = {}
    try:
        for _ in range(count):
            parent_end, child_end = context.Pipe()
            arguments = (work, tasks, child_end, [parent_end, *workers])
            worker = context.Process(target=_serve, args=arguments, daemon=True)
            # Block Ctrl-C until the worker has had the chance to ignore it.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            try:
                worker.start()
                workers[parent_end] = worker
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            child_end.close()
        waiting = list(reversed(range(len(tasks))))
        busy: dict[Connection, int] = {}
        while waiting or busy:
            for pipe in (pipe for pipe in workers if waiting and pipe not in busy):
                busy[pipe] = waiting.pop()
                with suppress(OSError):  # a dead worker is noticed when its pipe is read
                    pipe.send(busy[pipe])
            ready = multiprocessing.connection.wait(list(busy))
            results.update({busy.pop(pipe): _receive(pipe) for pipe in workers if pipe in ready})
        return [results[number] for number in range(len(tasks))]
    finally:
        for process in workers.values():
            process.kill()
        for pipe, process in workers.items():
            process.join()
            pipe.close()


def _serve(
    work: Callable[[Task], Result],
    tasks: Sequence[Task],
    pipe: Connection,
    inherited: list[Connection],
) -> None:
    """A worker's main loop: receive a task's number, and send its result or a traceback."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for other in inherited:
        other.close()  # otherwise this worker would wait forever if the parent were killed
    with suppress(EOFError, OSError):
        while True:
            task = tasks[pipe.recv()]
            try:
                answer: tuple[Result | None, str | None] = (work(task), None)
            except Exception:
                answer = (None, traceback.format_exc())
            pipe.send(answer)


def _receive(pipe: Connection) -> Any:
    try:
        result, failure = pipe.recv()
    except (EOFError, OSError):
        raise RuntimeError("a scan process was killed, perhaps for lack of memory") from None
    if failure:
        raise RuntimeError(f"a scan process failed:\n{failure}")
    return result
