"""vLLM 0.35.0: Bailing 2.5 does not clear the state for a prompt of one token.

Needs vLLM, and no GPU.
"""

import os
from types import SimpleNamespace as Stub

os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1", VLLM_NO_USAGE_STATS="1")

import torch
from vllm.model_executor.layers.mamba.linear import bailing_linear_attn
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.attention.backends.utils import split_decodes_and_prefills

for length in (2, 1):
    starts, lengths, block = torch.tensor([0, length]), torch.tensor([length]), torch.tensor([0])
    step = CommonAttentionMetadata(
        query_start_loc=starts, query_start_loc_cpu=starts, seq_lens=lengths, num_reqs=1,
        num_actual_tokens=length, max_query_len=length, max_seq_len=length,
        block_table_tensor=block[None], slot_mapping=block,
    )  # fmt: skip
    decodes, prefills, *_ = split_decodes_and_prefills(step, decode_threshold=1)  # as its builder
    split = Stub(
        num_decodes=decodes, num_prefills=prefills, query_start_loc=starts, seq_lens=lengths
    )
    state = torch.ones(1, 1)  # An earlier request left this in the block.
    bailing_linear_attn.clear_linear_attention_cache_for_new_sequences(state, block, split)
    print(f"a prompt of {length} tokens starts from the state {state.item()}")
