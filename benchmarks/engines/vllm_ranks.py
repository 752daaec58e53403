"""Measures how many injected bugs of tensor parallelism `decoding` catches in vLLM on two ranks.

With each mistake switched on, the scenarios of the `ci` profile with seed 0 run until the first
finding.
"""

import argparse
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "harness/tests"))

from mtpcheck._internal.install.environments import python_for
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.search.law_run import run_law
from mtpcheck._internal.search.search import StopSearch
from mtpcheck_testkit.vllm_rank_mistakes import MISTAKES, MistakenCopy


def outcome(pool):
    """Describe the first finding, and how many scenarios ran to reach it."""
    found = []

    def stop_at_a_finding(search):
        if findings := [f for judgement in search.judgements.values() for f in judgement.findings]:
            found.append((findings[0], len(search.judgements)))
            raise StopSearch("found")

    result, _ = run_law(pool, "decoding", "ci", 0, stop_at_a_finding)
    if not found:
        return f"no finding; {result.verdict} after {result.cases} cases"
    finding, cases = found[0]
    place = f" at {finding.path}:{finding.line}" if finding.path else ""
    return f"{finding.rule} in case {cases}{place}: {finding.message.splitlines()[0]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "only", nargs="*", type=int, help="numbers of mistakes; 0 runs vLLM without one"
    )
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as scratch:
        copy = MistakenCopy(str(python_for("vllm@0.35.0")), Path(scratch))
        with WorkerPool(copy.engine, Path(scratch, "worker.log"), preload=["decoding"]) as pool:
            for number, name in enumerate(["no mistake", *MISTAKES]):
                if only and number not in only:
                    continue
                started = time.monotonic()
                with copy.switched_on(name) if number else nullcontext():
                    text = outcome(pool)
                print(
                    f"{number:>2} {name} ({time.monotonic() - started:.0f} s): {text}", flush=True
                )


if __name__ == "__main__":
    main()
