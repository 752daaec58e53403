"""vLLM 0.29.0 to 0.35.0: the static-sink builder lengthens the `seq_lens` that every attention
group and the drafter share. Needs vLLM, and no GPU."""

import os
from copy import copy
from types import SimpleNamespace as Config

os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1", VLLM_NO_USAGE_STATS="1")

import torch
from vllm.model_executor.layers.attention import static_sink_attention as sink
from vllm.v1.attention.backends.triton_attn import TritonAttentionBackend


class Builder:
    """In place of the backend's own builder, which plays no part."""

    def __init__(self, *args):
        pass

    def build(self, *args):
        pass


class Backend(TritonAttentionBackend):
    get_builder_cls = staticmethod(lambda: Builder)


config = Config(
    model_config=Config(max_model_len=64),
    scheduler_config=Config(max_num_seqs=1),
    cache_config=Config(block_size=16),
)
backend = sink.create_static_sink_attention_backend(Backend, sink_len=16)
builder = backend.get_builder_cls()(None, [], config, "cpu")
table = torch.zeros(1, 4, dtype=torch.int32)
shared = Config(seq_lens=torch.tensor([5]), max_seq_len=5, num_reqs=1, block_table_tensor=table)
builder.build(0, copy(shared))  # each group gets an object of its own, with the same tensors
print(f"the request has 5 tokens; the next group and the drafter see {shared.seq_lens.item()}")

# The older runner, up to 0.33.0, keeps for the drafter the very object that the builder is given.
kept = Config(seq_lens=torch.tensor([5]), max_seq_len=5, num_reqs=1, block_table_tensor=table)
builder.build(0, kept)
print(f"the drafter then has max_seq_len {kept.max_seq_len}, and the sink's block table:")
print(kept.block_table_tensor.tolist(), "in place of", table.tolist())
