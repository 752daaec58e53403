"""Compares the vLLM adapter's stand-ins with vLLM's own kernels, run in Triton's own interpreter.

Runs under vLLM's Python. Usage: python audit_vllm.py SCRATCH CHECKPOINT; writes SCRATCH/audit.json.
"""

import json
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import vllm_model_kernels

from mtpcheck._internal.scenarios.decoding import Request, Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.bytecode import direct_bytecode
from mtpcheck._internal.worker.engines.protocol import Options
from mtpcheck._internal.worker.engines.vllm import host, runners
from mtpcheck._internal.worker.engines.vllm.engine import EngineFactory
from mtpcheck._internal.worker.laws.decoding.serve import serve
from mtpcheck._internal.worker.trace import TRACE

#: How many launches are compared for each kernel and set of flags, with one program and with more.
LAUNCHES = 1


def audit_launches(agreed, differed):
    """Return a patch under which the first launches of each kernel run in both interpreters.

    Everything that either interpreter wrote is compared, and the kernel is counted in `agreed` or
    in `differed`.
    """
    import triton.language as tl
    from triton.runtime import interpreter
    from vllm.triton_utils import tldevice

    from mtpcheck._internal.worker.kernels.triton.fallback import run_in_triton_interpreter
    from mtpcheck._internal.worker.kernels.triton.launch import kernel_of
    from mtpcheck._internal.worker.kernels.triton.programs import running

    tldevice.log1p = lambda x: tl.log(1.0 + x)  # Triton's interpreter has no libdevice
    launch_counts = Counter()

    def run(function, *args, grid, warmup, **kwargs):
        arguments = [*args, *kwargs.values()]
        kernel_of(function.fn).launch(args, kwargs, grid)
        flags = tuple(value for value in arguments if isinstance(value, bool | None))
        launch_counts[key := (function.fn, flags, np.prod(running.grid) > 1)] += 1
        if launch_counts[key] > LAUNCHES:
            return
        stores, tensors = list(running.stores), [v for v in arguments if torch.is_tensor(v)]

        def snapshot():
            return [memory[indices] for memory, indices, _ in stores] + [
                t.numpy().copy() for t in tensors
            ]

        actual = snapshot()
        running.undo()
        run_in_triton_interpreter(function, *args, grid=grid, warmup=warmup, **kwargs)
        same = all(
            np.allclose(a, b, rtol=1e-5, atol=1e-6, equal_nan=True)
            if a.dtype.kind == "f"
            else np.array_equal(a, b)
            for a, b in zip(actual, snapshot(), strict=True)
        )
        (agreed if same else differed)[function.fn.__name__] += 1

    return patch.object(interpreter.InterpretedFunction, "run", run)


def serve_on_every_runner(options):
    from mtpcheck._internal.worker.engines.vllm.decoding import VllmDecoding

    sampled = Params(temperature=0.8, top_k=5, top_p=0.9, seed=1, logprobs=2)
    penalised = Params(repetition_penalty=1.5, presence_penalty=1.0, min_tokens=3)
    requests = {
        "A": Request(tuple(range(5, 22)), 6),
        "B": Request((7, 3), 6, sampled),
        "C": Request((9, 4, 9), 6, penalised, arrival=1),
    }
    for runner in runners.present():
        drafts = {"speculative_config": {"draft_sample_method": "probabilistic"}}
        driver = VllmDecoding(EngineFactory(replace(options, engine_args=drafts), runner))
        serve(driver, Settings(2, async_scheduling=True, max_seqs=4), requests)


def attention_error(window):
    """Return the relative error of the stand-in for attention."""
    from vllm.v1.attention.ops.triton_unified_attention import unified_attention

    from mtpcheck._internal.worker.engines.vllm.operators import attention

    keys, values = torch.randn(2, 8, 16, 2, 32)
    arguments = {
        "q": torch.randn(9, 4, 32),
        "k": keys,
        "v": values,
        "cu_seqlens_q": torch.tensor([0, 3, 4, 9, 9], dtype=torch.int32),  # the last row is padding
        "seqused_k": torch.tensor([18, 33, 5, 0], dtype=torch.int32),
        "block_table": torch.tensor(
            [[5, 2, 0], [1, 7, 3], [6, 0, 0], [0, 0, 0]], dtype=torch.int32
        ),
        "max_seqlen_q": 5,
        "max_seqlen_k": 33,
        "softmax_scale": 0.2,
        "causal": True,
        "window_size": window,
        "softcap": 0,
        **dict.fromkeys(["q_descale", "k_descale", "v_descale"]),
    }
    actual, expected = torch.zeros(2, 9, 4, 32)
    attention(out=actual, **arguments)
    unified_attention(out=expected, **arguments)
    return float((actual - expected).abs().max() / expected.abs().max())


def experts_error():
    """Return the relative error of the stand-in for the experts.

    There are so few tokens for the experts that vLLM needs no compiled operator to sort them.
    """
    from vllm.model_executor.layers.activation import SiluAndMul
    from vllm.model_executor.layers.fused_moe import fused_moe

    from mtpcheck._internal.worker.engines.vllm.operators import experts

    ids, weights = torch.tensor([[3, 0], [11, 3]], dtype=torch.int32), torch.rand(2, 2)
    arguments = (torch.randn(2, 32), torch.randn(16, 64, 32), torch.randn(16, 32, 32), weights, ids)
    sizes = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 32, "GROUP_SIZE_M": 1}

    def activate(kind, out, x, **options):
        out.copy_(SiluAndMul.forward_native(x))

    with (
        patch.object(fused_moe, "try_get_optimal_moe_config", lambda *a, **k: sizes),
        patch.object(fused_moe, "apply_moe_activation", activate),
        patch.object(fused_moe.ops, "moe_sum", lambda x, out, *a, **k: out.copy_(x.sum(1))),
    ):
        expected = fused_moe.fused_experts_impl(*arguments)
    return float((experts(*arguments) - expected).abs().max() / expected.abs().max())


def main():
    direct_bytecode(Path(sys.prefix), package=None)
    options = Options(Path(sys.argv[1]), checkpoint=sys.argv[2])
    host.import_on_host(options.scratch)
    from triton.runtime.interpreter import InterpretedFunction

    from mtpcheck._internal.worker.kernels.triton.fallback import run_in_triton_interpreter

    agreed, differed = Counter(), Counter()
    with audit_launches(agreed, differed):
        serve_on_every_runner(options)
        vllm_model_kernels.launch_all()
    torch.manual_seed(0)
    with patch.object(InterpretedFunction, "run", run_in_triton_interpreter):
        errors = {
            "attention": attention_error((-1, -1)),
            "attention in a window": attention_error((7, 0)),
            "experts": experts_error(),
        }
    faults = [f"{fault.site} {fault.problem}" for fault in TRACE.faults.values()]
    audit = {"agreed": agreed, "differed": differed, "errors": errors, "faults": faults}
    (options.shared_folder / "audit.json").write_text(json.dumps(audit))


if __name__ == "__main__":
    main()
