"""Asks an interpreter whether its torch or its Paddle can compute on a GPU."""

import subprocess
import tempfile

from mtpcheck._internal.worker.engines.spec import Framework

#: Each runs a kernel, because a GPU that is listed may still be broken. A subprocess runs it, so
#: that the main process holds no GPU memory.
_PROBES: dict[Framework, str] = {
    "torch": """
import sys, torch
if not torch.cuda.is_available():
    sys.exit(f"torch {torch.__version__} sees no CUDA device")
torch.ones(1, device="cuda").add(1).item()
print(torch.cuda.get_device_name())
""",
    "paddle": """
import sys, paddle
if not paddle.is_compiled_with_cuda():
    sys.exit(f"Paddle {paddle.__version__} is the build for CPUs, and not paddlepaddle-gpu")
if not paddle.device.cuda.device_count():
    sys.exit(f"Paddle {paddle.__version__} sees no CUDA device")
paddle.device.set_device("gpu:0")
(paddle.ones([1]) + 1).item()
print(paddle.device.cuda.get_device_name())
""",
}
_PROBE_SECONDS = 300


class NoGpuError(Exception):
    """The message is the cause."""


def is_gpu(device: str | None) -> bool:
    return (device or "").startswith(("cuda", "gpu"))


def gpu_seen_by(python: str, framework: Framework) -> str:
    """Return the GPU's name. Raises NoGpuError."""
    try:
        with tempfile.TemporaryDirectory() as empty:  # Else a folder named torch would be imported.
            done = subprocess.run(
                [python, "-c", _PROBES[framework]],
                capture_output=True,
                text=True,
                errors="replace",
                stdin=subprocess.DEVNULL,
                cwd=empty,
                timeout=_PROBE_SECONDS,
            )
    except subprocess.TimeoutExpired:
        raise NoGpuError(f"{framework} gave no answer in {_PROBE_SECONDS} s") from None
    if done.returncode or not done.stdout.strip():
        raise NoGpuError((done.stderr.strip().splitlines() or [f"status {done.returncode}"])[-1])
    return done.stdout.strip().splitlines()[-1]
