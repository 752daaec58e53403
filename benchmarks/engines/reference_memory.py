"""Measures the reference engine's resident memory as it serves more and more requests.

It runs on Linux only. Exits with 1 if memory after the last round is more than 1% above the first.
"""

import argparse
import os
import random
import sys
import tempfile
from pathlib import Path

from mtpref import LLM, SamplingParams
from mtpref.models._tiny import tiny_config, write_checkpoint

ROUNDS, REQUESTS, MIB = 5, 500, 2**20


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_checkpoint(Path(folder), tiny_config("glm4_moe"))
        before = resident_bytes()
        llm = LLM(folder, async_scheduling=True)
        runner = llm._runner
        parts = {
            "weights": runner.model.parameters(),
            "KV pool": runner.cache.keys + runner.cache.values,
            "persistent batch": [f for f in vars(runner.batch).values() if not isinstance(f, list)],
        }
        print(f"{'Python and torch':22} {before / MIB:6.1f} MiB")
        for name, tensors in parts.items():
            size = sum({tensor.data_ptr(): tensor.nbytes for tensor in tensors}.values())
            print(f"{name:22} {size / MIB:6.1f} MiB")

        rng, sizes = random.Random(0), []
        params = SamplingParams(max_tokens=8, logprobs=2, top_p=0.9)
        for _ in range(ROUNDS):
            prompts = [rng.choices(range(256), k=rng.randint(1, 40)) for _ in range(REQUESTS)]
            llm.generate(prompts, params)
            sizes.append(resident_bytes())
            print(f"after {len(sizes) * REQUESTS:5} requests   {sizes[-1] / MIB:6.1f} MiB resident")
    growth = sizes[-1] / sizes[0]
    print(f"last round to first: {growth:.3f}x (target: at most 1.01x)")
    return 0 if growth <= 1.01 else 1


if __name__ == "__main__":
    sys.exit(main())
