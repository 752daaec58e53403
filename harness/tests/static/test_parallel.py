import os
import signal
import time
from pathlib import Path

import pytest


def test_an_interrupt_leaves_no_traceback_and_no_process(project):
    project.write_large_files(files=200, functions=1500)
    scan = project.start_scan(start_new_session=True)
    summaries = Path(os.environ["MTPCHECK_CACHE"]) / "summaries"
    while scan.poll() is None and not any(summaries.glob("*")):
        time.sleep(0.02)
    os.killpg(scan.pid, signal.SIGINT)
    assert scan.communicate(timeout=60) == ("", "mtpcheck: interrupted\n")
    assert scan.returncode == 130
    with pytest.raises(ProcessLookupError):
        os.killpg(scan.pid, 0)
