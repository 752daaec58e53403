"""Times the reference engine's Triton kernels against torch's and vLLM's, on a GPU.

It also times a decode step under CUDA graphs against an eager one. Exits with 1 if a target is
missed, and with 3 if there is no GPU. With TRITON_INTERPRET=1 it times nothing: it runs small cases
on the CPU, and checks that the implementations agree.
"""

import argparse
import os
import statistics
import sys
import time
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "reference_impl"))
os.environ |= {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}

import reference_gpu_cases as cases

from mtpref import LLM, SamplingParams
from mtpref.kernels._base import load_kernels
from mtpref.models._config import KVGroup

GROUPS = [KVGroup(), KVGroup(window=128), KVGroup(num_sinks=128)]


def all_cases(device):
    """Yields the title and the implementations of each case, one at a time to save memory."""
    kernels, full_size = load_kernels("triton", device), device == "cuda"
    dtype = torch.bfloat16 if full_size else torch.float16
    shapes = [(1, 4096, 4), (32, 2048, 4), (1, 2048, 512)] if full_size else [(2, 140, 4)]
    heads, vocab = ((32, 8), 151552) if full_size else ((4, 1), 500)
    for group in GROUPS:
        for shape in shapes:
            title = "attention, {}, {} rows of {} cached and {} new".format(group.kind, *shape)
            yield title, cases.attention(kernels, device, dtype, *shape, group, heads)
    for rows in (1, 32) if full_size else (2,):
        yield f"KV write, {4 * rows} tokens", cases.write_kv(kernels, device, dtype, 4 * rows)
        yield (
            f"greedy verification, {rows} rows",
            cases.verification(kernels, device, rows, vocab, True),
        )
        yield (
            f"rejection sampling, {rows} rows",
            cases.verification(kernels, device, rows, vocab, False),
        )
        yield f"recovery, {rows} rows", cases.recovery(kernels, device, rows)


def check_agreement(calls):
    expected = calls["mtpref"]().double().flatten()
    for name, call in calls.items():
        actual = call().double().flatten()
        if "own noise" not in name:
            torch.testing.assert_close(actual, expected, rtol=0, atol=3e-2, msg=f"{name} disagrees")


def report_times(calls):
    """Prints each implementation's median time. Returns the fastest peer's divided by mtpref's."""
    from triton.testing import do_bench

    times = {name: 1000 * do_bench(call, return_mode="median") for name, call in calls.items()}
    for name, micros in times.items():
        print(f"  {name:20} {micros:9.1f} us  {micros / times['mtpref']:5.2f}x ours")
    mtpref_time = times.pop("mtpref")
    return min(times.values()) / mtpref_time


def step_time(graphs):
    """Returns the median time of one request's decode step, including reading its output."""
    llm = LLM(device="cuda", dtype="bfloat16", graphs=graphs, num_speculative_tokens=cases.DRAFTS)
    params = SamplingParams(temperature=0, max_tokens=400, ignore_eos=True)
    llm.generate([[5, 17, 3]], params)  # compiles and captures
    llm.add_request("timed", [5, 17, 3], params)
    times = []
    while llm.has_unfinished_requests():
        start = time.perf_counter()
        llm.step()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


@torch.inference_mode()
def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    device = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"
    if device == "cuda" and not torch.cuda.is_available():
        print("not run: torch sees no CUDA GPU")
        return 3
    print(torch.cuda.get_device_name() if device == "cuda" else "Triton's interpreter: no timings")
    if not cases.HAS_VLLM:
        print("vLLM's kernels: not run, as vLLM is not installed")
    missed = []
    for title, calls in all_cases(device):
        check_agreement(calls)
        print(f"{title}: ran {'; '.join(calls)}", flush=True)
        if device == "cuda" and report_times(calls) < 1 and title.startswith("attention"):
            missed.append(f"{title}: slower than a peer")
    if device == "cuda":
        eager, graphed = step_time(False), step_time(True)
        print(f"step: eager {eager * 1e6:.0f} us, graphed {graphed * 1e6:.0f} us")
        print(f"  graphed is {eager / graphed:.2f}x as fast")
        if eager < 3 * graphed:
            missed.append("the graphed step is not 3 times as fast")
    for miss in missed:
        print("MISSED:", miss)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
