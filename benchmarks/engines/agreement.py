"""The reference against each real engine on 50 prompts, and against itself in 16 bits on 200."""

import subprocess
import sys
import tempfile
from pathlib import Path

from mtpcheck._internal.commands.faults.definitions import inject
from mtpcheck._internal.install.checkpoints import tiny_checkpoint
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck_testkit.scratch import ONE_IN_A_HUNDRED


def compare(engine, prompts, *options):
    with tempfile.TemporaryDirectory() as out:
        words = ["compare", engine, "reference", "--num-prompts", prompts, "--profile", "quick"]
        command = [sys.executable, "-m", "mtpcheck", *map(str, [*words, *options]), "--out", out]
        return subprocess.run(command, check=False).returncode


def main():
    engines = sys.argv[1:] or ["vllm@0.29.0", "vllm@0.35.0", "fastdeploy@564c78d78"]
    met = {engine: compare(engine, 50) == 0 for engine in engines}
    half = ("--model", tiny_checkpoint(), "--left-arg", "dtype=bfloat16")
    met["no alarm in bfloat16"] = compare("reference", 200, *half) == 0
    with tempfile.TemporaryDirectory() as scratch:
        inject([ONE_IN_A_HUNDRED], find_engine(EngineChoice()).package, Path(scratch))
        met["an alarm for one token in a hundred"] = compare(scratch, 200, *half) == 1
    for name, good in met.items():
        print(f"{name}: {'met' if good else 'MISSED'}")
    return 0 if all(met.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
