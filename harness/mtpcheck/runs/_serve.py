"""The worker: runs laws beside the engine, under the engine's interpreter.

It is started as a script, and needs only the standard library and what the engine brings. It
reads one JSON request a line from the first descriptor that it is given, and answers on the second.
"""

import ctypes
import faulthandler
import importlib.util
import json
import os
import select
import signal
import sys
import threading
from pathlib import Path

_PR_SET_PDEATHSIG = 1


def _end_with_parent(lifeline: int) -> None:
    """Leave no process behind, even if the parent is killed outright."""

    def watch() -> None:
        select.select([lifeline], [], [])  # the parent never writes, so this waits for its end
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    if sys.platform == "linux":  # for an engine that hangs while it holds the interpreter's lock
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGHUP)


def _import_own_package() -> None:
    """Import mtpcheck alone. The folder that holds it may hold another torch, too."""
    location = Path(__file__).parents[1] / "__init__.py"
    spec = importlib.util.spec_from_file_location("mtpcheck", location)
    assert spec is not None
    assert spec.loader is not None
    sys.modules["mtpcheck"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["mtpcheck"])


def main() -> None:
    requests, answers, lifeline = descriptors = [int(word) for word in sys.argv[1:4]]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, all_threads=False)
    _end_with_parent(lifeline)
    sys.path[:] = [entry for entry in sys.path if entry != str(Path(__file__).parent)]
    _import_own_package()
    from mtpcheck.runs._session import Session

    session = Session()
    with os.fdopen(requests) as reader, os.fdopen(answers, "w") as writer:
        for line in reader:
            print(json.dumps(session.answer(json.loads(line))), file=writer, flush=True)


if __name__ == "__main__":
    main()
