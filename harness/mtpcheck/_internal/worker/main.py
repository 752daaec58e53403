"""The worker: runs laws beside the engine, under the engine's interpreter.

It is started as a script, and needs only the standard library and what the engine brings. It
reads one JSON request a line from the first descriptor that it is given, and answers on the second.
"""

import faulthandler
import importlib.util
import json
import os
import signal
import sys
from pathlib import Path


def _import_own_package() -> None:
    """Import mtpcheck alone. The folder that holds it may hold another torch, too."""
    location = Path(__file__).parents[2] / "__init__.py"
    spec = importlib.util.spec_from_file_location("mtpcheck", location)
    assert spec is not None
    assert spec.loader is not None
    sys.modules["mtpcheck"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["mtpcheck"])


def main() -> None:
    requests, answers = descriptors = [int(word) for word in sys.argv[1:3]]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, all_threads=False)
    sys.path[:] = [entry for entry in sys.path if entry != str(Path(__file__).parent)]
    _import_own_package()
    from mtpcheck._internal.worker.bytecode import keep_within_cache
    from mtpcheck._internal.worker.dispatcher import Session

    keep_within_cache()
    session = Session()
    with os.fdopen(requests) as reader, os.fdopen(answers, "w") as writer:
        for line in reader:
            print(json.dumps(session.answer(json.loads(line))), file=writer, flush=True)


if __name__ == "__main__":
    main()
