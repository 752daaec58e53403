"""Prints what `tl.max` with indices gives for rows with NaN, here and in Triton's interpreter.

Its argument is a JSON list. Each entry has a row's first values, its width, and its other value.
"""

import json
import sys

import torch
import triton
import triton.language as tl

from mtpcheck._internal.worker.kernels.triton.fallback import run_in_triton_interpreter
from mtpcheck._internal.worker.kernels.triton.launch import Kernel


@triton.jit
def best_lane(out, table, count, WIDTH: tl.constexpr, OTHER: tl.constexpr):
    lanes = tl.arange(0, WIDTH)
    values = tl.load(table + lanes, mask=lanes < count, other=OTHER)
    best, index = tl.max(values, axis=0, return_indices=True)
    tl.store(out, best)
    tl.store(out + 1, index.to(tl.float32))


results = []
for values, width, other in json.loads(sys.argv[1]):
    ours, tritons = torch.zeros(2), torch.zeros(2)
    arguments = (torch.tensor(values, dtype=torch.float32), len(values), width, other)
    Kernel(best_lane.fn).launch((ours, *arguments), {}, (1,))
    run_in_triton_interpreter(best_lane, tritons, *arguments, grid=(1,), warmup=False)
    results.append([ours.tolist(), tritons.tolist()])
print(json.dumps(results))
