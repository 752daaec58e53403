"""Measures whether `mtpcheck compare` passes engines that agree, and fails one that does not.

It compares each real engine with the reference engine on 50 prompts, where the only errors may be
its known ways of drafting. It then compares the reference
in bfloat16 with itself in float32 on 200 prompts: once unchanged, which must pass, and once with a
wrong token at one position in a hundred, which must fail. Exits with 1 if a target is missed.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "harness/tests"))

from mtpcheck._internal.commands.faults.definitions import inject
from mtpcheck._internal.install.checkpoints import tiny_checkpoint
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.results.result_file import load_run
from mtpcheck_testkit.scratch import ONE_IN_A_HUNDRED

ENGINES = ["vllm@0.29.0", "vllm@0.35.0", "fastdeploy@564c78d78"]


def compare(engine, prompts, *options):
    """Compares an engine with the reference on random prompts, and returns what is amiss."""
    with tempfile.TemporaryDirectory() as out:
        arguments = ["compare", engine, "reference", "--num-prompts", prompts, "--profile", "quick"]
        command = [
            sys.executable,
            "-m",
            "mtpcheck",
            *map(str, [*arguments, *options]),
            "--out",
            out,
        ]
        subprocess.run(command, check=False)
        run = load_run(Path(out, "result.json"))
    rules = {finding.rule for finding in run.errors}
    check = run.checks[0]
    return rules | ({"no verdict"} if check.reason else set())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engines", nargs="*", default=ENGINES, help="default: %(default)s")
    engines = parser.parse_args().engines
    met = {engine: compare(engine, 50) <= {"drafting-convention"} for engine in engines}
    in_bfloat16 = ("--model", tiny_checkpoint(), "--left-arg", "dtype=bfloat16")
    met["no alarm in bfloat16"] = not compare("reference", 200, *in_bfloat16)
    with tempfile.TemporaryDirectory() as scratch:
        inject([ONE_IN_A_HUNDRED], find_engine(EngineChoice()).package, Path(scratch))
        met["an alarm for one token in a hundred"] = "not-the-best" in compare(
            scratch, 200, *in_bfloat16
        )
    for name, is_met in met.items():
        print(f"{name}: {'met' if is_met else 'MISSED'}")
    return 0 if all(met.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
