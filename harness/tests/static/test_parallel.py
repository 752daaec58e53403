import os
import signal
import time
from functools import partial
from pathlib import Path

import pytest


def test_an_interrupt_leaves_no_traceback_and_no_process(project):
    project.write_large_files(files=200, functions=1500)
    # A shell makes its background jobs ignore SIGINT, and the scan would inherit that.
    interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    scan = project.start_scan(start_new_session=True, preexec_fn=interruptible)
    summaries = Path(os.environ["MTPCHECK_CACHE"]) / "summaries"
    while scan.poll() is None and not any(summaries.glob("*")):
        time.sleep(0.02)
    os.killpg(scan.pid, signal.SIGINT)
    assert scan.communicate(timeout=60) == ("", "mtpcheck: interrupted\n")
    assert scan.returncode == 130
    with pytest.raises(ProcessLookupError):
        os.killpg(scan.pid, 0)
