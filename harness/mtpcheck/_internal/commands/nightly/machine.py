"""Names the GPU or CPU that a night runs on, so that speed is compared only on like machines."""

import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from mtpcheck._internal.errors import UsageError

# This runs in a subprocess, so that the main process holds no GPU memory. It also runs a kernel,
# because a GPU that torch lists may still be broken.
_PROBE = """
import sys, torch
if not torch.cuda.is_available():
    sys.exit(f"torch {torch.__version__} sees no CUDA device")
torch.ones(1, device="cuda").add(1).item()
print(torch.cuda.get_device_name())
"""
_PROBE_SECONDS = 300


def gpu_name() -> str:
    """Return the name of the GPU.

    Raises UsageError if no GPU works, so that a job that lands on the wrong machine does not pass.
    """
    try:
        command = [sys.executable, "-P", "-c", _PROBE]
        done = subprocess.run(command, capture_output=True, text=True, timeout=_PROBE_SECONDS)
    except subprocess.TimeoutExpired:
        cause = f"torch gave no answer in {_PROBE_SECONDS} s"
    else:
        if done.returncode == 0:
            return done.stdout.strip().splitlines()[-1]
        cause = (done.stderr.strip().splitlines() or [f"status {done.returncode}"])[-1]
    raise UsageError(f"no GPU: {cause}. To run the CPU paths instead, pass --cpu.")


def cpu_name() -> str:
    name = platform.machine()
    with suppress(OSError):
        if found := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M):
            name = found[1]
    return f"{name}, {os.cpu_count()} cores"
