"""Names the GPU or CPU that a night runs on, so that speed is compared only on like machines."""

import os
import platform
import re
import sys
from contextlib import suppress
from pathlib import Path

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.devices import NoGpuError, gpu_seen_by


def gpu_name() -> str:
    """Return the name of the GPU.

    Raises UsageError if no GPU works, so that a job that lands on the wrong machine does not pass.
    """
    try:
        return gpu_seen_by(sys.executable, "torch")
    except NoGpuError as error:
        raise UsageError(f"no GPU: {error}. To run the CPU paths instead, pass --cpu.") from None


def cpu_name() -> str:
    name = platform.machine()
    with suppress(OSError):
        if found := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M):
            name = found[1]
    return f"{name}, {os.cpu_count()} cores"
