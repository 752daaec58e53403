"""vLLM 0.35.0: the model runner does not tell Bailing's linear attention how many drafts were
accepted, though its builder asks for that. Needs vLLM, and no GPU."""

import inspect
import os

os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1", VLLM_NO_USAGE_STATS="1")

import torch
from vllm.v1.attention.backends.gdn_attn import GDNAttentionMetadataBuilder
from vllm.v1.attention.backends.linear_attn import BailingLinearAttentionMetadataBuilder
from vllm.v1.worker.gpu.model_states.mamba_hybrid import MambaHybridAttnMetadata

step = MambaHybridAttnMetadata(torch.tensor([False]), num_accepted_tokens=torch.tensor([2]))
for builder in (GDNAttentionMetadataBuilder, BailingLinearAttentionMetadataBuilder):
    asks = "num_accepted_tokens" in inspect.signature(builder.build).parameters
    gets = "num_accepted_tokens" in step.get_extra_attn_kwargs(object.__new__(builder), 1)
    print(f"{builder.__name__} takes num_accepted_tokens: {asks}; is given it: {gets}")
