"""vLLM 0.29.0: the Triton top-p kernel drops a token that it must keep. Needs no GPU.

The kernel runs in Triton's own interpreter, beside the PyTorch code that vLLM uses for fewer than
8 rows.
"""

import os

os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1", VLLM_NO_USAGE_STATS="1")

import torch
import triton
import triton.language as tl
from triton.runtime import interpreter
from vllm import triton_utils

triton_utils.triton, triton_utils.tl = triton, tl  # vLLM disables Triton where it sees no GPU.

from vllm.v1.sample.ops import topk_topp_triton  # noqa: E402
from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p_pytorch  # noqa: E402

topk_topp_triton.num_compute_units = lambda device: 1
patch_language = interpreter._patch_lang


def patch_loops_too(function):
    """Count in Triton's integers, as a compiled loop does. The interpreter uses Python's."""
    scope = patch_language(function)
    tl.range = lambda *bounds: map(interpreter.interpreter_semantic.to_tensor, range(*bounds))
    return scope


interpreter._patch_lang = patch_loops_too

# Two tokens are left, as after min_p or a grammar. Their probabilities are 0.82 and 0.18.
logits = torch.full((1, 128), -torch.inf)
logits[0, :2] = torch.tensor([1.5, 0.0])
top_p = torch.tensor([0.98])
for apply in (apply_top_k_top_p_pytorch, topk_topp_triton.apply_top_k_top_p_triton):
    kept = apply(logits.clone(), None, top_p)[0].isfinite().nonzero().flatten().tolist()
    print(f"{apply.__name__} keeps the tokens {kept}")
