"""Runs a function over shares of some work on every core, and leaves no process behind."""

import gc
import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from typing import TypeVar

Share = TypeVar("Share")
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


def run_shares(work: Callable[[Share], Result], shares: Sequence[Share]) -> list[Result]:
    """`[work(share) for share in shares]`, with a process for each."""
    if len(shares) < 2:
        return [work(share) for share in shares]
    context = multiprocessing.get_context("fork")
    workers, results = {}, {}
    try:
        for share in shares:
            receiver, sender = context.Pipe(duplex=False)
            worker = context.Process(target=_serve, args=(work, share, sender), daemon=True)
            # Ctrl-C must not reach a worker before it has learnt to ignore it.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            try:
                worker.start()
                workers[receiver] = worker
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            sender.close()
        while waiting := [pipe for pipe in workers if pipe not in results]:
            ready = wait(waiting)
            results.update({pipe: _receive(pipe) for pipe in waiting if pipe in ready})
        return [results[pipe] for pipe in workers]  # type: ignore[misc]
    finally:
        for pipe, worker in workers.items():
            worker.kill()
            worker.join()
            pipe.close()


def _serve(work: Callable[[Share], Result], share: Share, sender: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        sender.send((work(share), None))
    except Exception:
        sender.send((None, traceback.format_exc()))


def _receive(pipe: Connection) -> object:
    try:
        result, failure = pipe.recv()
    except EOFError:
        raise RuntimeError("a scan process was killed, perhaps for lack of memory") from None
    if failure:
        raise RuntimeError(f"a scan process failed:\n{failure}")
    return result
