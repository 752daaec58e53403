"""The worker's entry point: a script that answers the main process's requests over a socket.

It runs under the engine's interpreter, where mtpcheck need not be installed. Requests and replies
are JSON objects, one on each line. The first process imports the engine. If the engine can be
forked, that process then only forks the workers that judge scenarios, each with a socket and a log
of its own. Otherwise it judges them itself.
"""

import faulthandler
import importlib.util
import json
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

Message = dict[str, Any]


def main() -> None:
    channel = socket.socket(fileno=int(sys.argv[1]))
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, all_threads=False)
    sys.path[:] = [entry for entry in sys.path if entry != str(Path(__file__).parent)]
    _import_own_package()
    from mtpcheck._internal.worker.debugger.stops import DEBUGGER
    from mtpcheck._internal.worker.dispatcher import Dispatcher

    DEBUGGER.install([int(descriptor) for descriptor in sys.argv[2:]])
    _serve(channel, Dispatcher().answer)


def _import_own_package() -> None:
    """Import mtpcheck by its path. The folder that holds it may also hold another torch."""
    location = Path(__file__).parents[2] / "__init__.py"
    spec = importlib.util.spec_from_file_location("mtpcheck", location)
    assert spec is not None
    assert spec.loader is not None
    sys.modules["mtpcheck"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["mtpcheck"])


def _serve(channel: socket.socket, answer: Callable[[Message], Message]) -> None:
    from mtpcheck._internal.worker.engine_starts import report_starts_to

    def send(message: Message) -> None:
        channel.sendall(json.dumps(message).encode() + b"\n")

    channel.set_inheritable(False)
    report_starts_to(lambda is_starting: send({"starting": is_starting}))
    for request, descriptors in _requests(channel):
        reply: Message
        if request["command"] == "fork":
            reply = _fork(channel, descriptors, answer)
        elif request["command"] == "poll":
            reply = {"value": _exit_status(request["pid"])}
        elif request["command"] == "reap":
            reply = {"value": os.waitpid(request["pid"], 0)[1]}
        else:
            reply = answer(request)
        send(reply)


def _requests(channel: socket.socket) -> Iterator[tuple[Message, list[int]]]:
    """Yield each request with the file descriptors that came with it, until the socket closes."""
    while True:
        line, descriptors = b"", list[int]()
        while not line.endswith(b"\n"):
            data, received, _, _ = socket.recv_fds(channel, 1 << 16, 2)
            if not data:
                return
            line, descriptors = line + data, descriptors + received
        yield json.loads(line), descriptors


def _fork(
    channel: socket.socket, descriptors: list[int], answer: Callable[[Message], Message]
) -> Message:
    """Start a worker that leads a process group of its own, and reply with its process id."""
    sys.stdout.flush()
    sys.stderr.flush()
    try:
        pid = os.fork()
        if pid == 0:
            channel.close()
            _run_forked(descriptors, answer)
        os.setpgid(pid, pid)
    except OSError as error:
        return {"refused": f"cannot fork a worker: {error.strerror}"}
    finally:
        for descriptor in descriptors:
            os.close(descriptor)
    return {"value": pid}


def _run_forked(descriptors: list[int], answer: Callable[[Message], Message]) -> NoReturn:
    """A fork must never return into its parent's loop, or run its parent's exit handlers."""
    status = 1
    try:
        channel, log = descriptors
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.close(log)
        _serve(socket.socket(fileno=channel), answer)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _exit_status(pid: int) -> int | None:
    """Return a fork's status as `Popen.poll` would. Its id stays taken until it is reaped."""
    ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    if ended is None:
        return None
    return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status


if __name__ == "__main__":
    main()
