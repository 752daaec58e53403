"""vLLM 0.35.0: what the rejection sampler makes of rows without a distribution. Needs no GPU.

The kernels run in Triton's own interpreter. Its shortcut for an argmax takes NaN for -inf, so it is
made to call the function with which compiled code combines two lanes.
"""

import os
from types import SimpleNamespace

os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1", VLLM_NO_USAGE_STATS="1")

import torch
import triton
import triton.language as tl
from triton.runtime import interpreter
from vllm import triton_utils

triton_utils.triton, triton_utils.tl = triton, tl  # vLLM disables Triton where it sees no GPU.
triton_utils.tldevice = SimpleNamespace(log1p=lambda x: tl.log(1 + x))

from vllm.v1.worker.gpu.spec_decode.rejection_sampler_utils import rejection_sample  # noqa: E402

VOCAB_SIZE = 6
shortcut = interpreter.ReduceOps.apply_impl


def reduce_as_compiled(self, blocks):
    has_indices = len(blocks) == 2
    return self.generic_reduce(blocks) if has_indices else shortcut(self, blocks)


interpreter.ReduceOps.apply_impl = reduce_as_compiled


def verify_one_draft(target_row, drafter_row, temperature):
    """Verify the draft 0 for one request, and return the tokens that it gets."""
    tokens, count = rejection_sample(
        target_logits=target_row.repeat(2, 1),
        draft_logits_cache=SimpleNamespace(values=drafter_row.view(1, 1, -1), row_mapping=None),
        draft_sampled=torch.tensor([1, 0]),
        cu_num_logits=torch.tensor([0, 2]),
        pos=torch.tensor([4, 5]),
        idx_mapping=torch.tensor([0]),
        expanded_idx_mapping=torch.tensor([0, 0]),
        expanded_local_pos=torch.tensor([0, 1]),
        temperature=torch.tensor([temperature]),
        seed=torch.tensor([0]),
        num_speculative_steps=1,
    )
    return tokens[0, : count[0]].tolist()


healthy = torch.tensor([-torch.inf, 1, 2, 3, 4, 5])
tokens = verify_one_draft(torch.full([VOCAB_SIZE], torch.nan), healthy, temperature=0.0)
print(f"With a target of NaN, and {VOCAB_SIZE} tokens in the vocabulary, the output is {tokens}.")
tokens = verify_one_draft(healthy, torch.full([VOCAB_SIZE], -torch.inf), temperature=1.0)
print(f"With a drafter of -inf, and a target that rules token 0 out, the output is {tokens}.")
