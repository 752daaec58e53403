"""vLLM 0.29.0: with several MTP layers, latent attention reads a context that is too long.

Needs vLLM, and no GPU.
"""

import os
from types import SimpleNamespace as Stub
from unittest.mock import MagicMock, patch

os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1", VLLM_NO_USAGE_STATS="1")

import torch
from vllm.model_executor.layers.attention import mla_attention
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.worker.gpu.spec_decode.multi_module_mtp.speculator import prepare_input_buffers


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def zeros(*shape):
    return torch.zeros(shape, dtype=torch.int32)


# The target verified three drafts at positions 7 to 9, and rejected them all.
length, starts = ints(10), ints(0, 4)
target = Stub(input_ids=zeros(4), positions=ints(6, 7, 8, 9), idx_mapping=ints(0), seq_lens=length)
drafter = Stub(input_ids=zeros(4), positions=zeros(4), seq_lens=zeros(1), query_start_loc=starts)
sampled, rejected = ints(1), ints(3)
prepare_input_buffers(
    1, target, zeros(1, 2), sampled, rejected, zeros(1), zeros(3, 1), zeros(1, 2), drafter,
    zeros(1), 1, 3,
)  # fmt: skip
print("the drafter's first token is at position", drafter.positions[0].item())

# The drafter passes its own lengths on the device, and the target's on the host.
step = CommonAttentionMetadata(
    query_start_loc=starts, query_start_loc_cpu=starts, seq_lens=drafter.seq_lens,
    seq_lens_cpu_upper_bound=length, num_reqs=1, num_actual_tokens=4, max_query_len=4,
    max_seq_len=10, block_table_tensor=zeros(1, 1), slot_mapping=zeros(4),
)  # fmt: skip
builder = MagicMock(reorder_batch_threshold=1, use_pcp=False)
with patch.object(mla_attention, "build_mla_chunked_context_metadata") as plan_context:
    mla_attention.MLACommonMetadataBuilder.build(builder, 0, step)
print("the tokens read before it:", plan_context.call_args.kwargs["context_lens_cpu"].item())
