"""Runs a function over some tasks on every core, and leaves no process behind."""

import gc
import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


def cores() -> int:
    """How many processes are worth starting. Without `fork`, each would have to load the index."""
    if "fork" not in multiprocessing.get_all_start_methods():
        return 1
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def bulk_work() -> Iterator[None]:
    """Millions of small tuples, nested deeply and none of them garbage."""
    collecting, limit = gc.isenabled(), sys.getrecursionlimit()
    gc.disable()
    sys.setrecursionlimit(max(limit, 4000))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        if collecting:
            gc.enable()


def run_tasks(work: Callable[[Task], Result], tasks: Sequence[Task], most: int) -> list[Result]:
    """`[work(task) for task in tasks]`, in up to `most` processes. Each takes the next task."""
    count = min(most, cores(), len(tasks))
    if count < 2:
        return [work(task) for task in tasks]
    context = multiprocessing.get_context("fork")
    workers: dict[Connection, BaseProcess] = {}
    results: dict[int, Result] = {}
    try:
        for _ in range(count):
            ours, theirs = context.Pipe()
            arguments = (work, tasks, theirs, [ours, *workers])
            worker = context.Process(target=_serve, args=arguments, daemon=True)
            # Ctrl-C must not reach a worker before it has learnt to ignore it.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            try:
                worker.start()
                workers[ours] = worker
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()
        waiting, busy = list(reversed(range(len(tasks)))), dict[Connection, int]()
        while waiting or busy:
            for pipe in (pipe for pipe in workers if waiting and pipe not in busy):
                busy[pipe] = waiting.pop()
                with suppress(OSError):  # that the worker is gone shows when it is read from
                    pipe.send(busy[pipe])
            ready = wait(list(busy))
            results.update({busy.pop(p): _receive(p) for p in workers if p in ready})
        return [results[place] for place in range(len(tasks))]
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
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for other in inherited:
        other.close()  # or this would wait for ever for a parent that was killed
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
