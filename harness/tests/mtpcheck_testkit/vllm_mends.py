"""Edits to vLLM 0.35.0 that mend the bugs which docs/findings.md lists for its other models."""

from mtpcheck._internal.commands.faults.definitions import Edit
from mtpcheck_testkit.scratch import rewrite

_SINKS = "model_executor/layers/attention/static_sink_attention.py"
_CHECK = "        assert sink_len > 0 and sink_len % self.block_size == 0\n"
_RESERVE = "        self.block_pool.free_block_queue.popleft_n(sink_len // self.block_size)\n"
_WIDTH = "            max_num_blocks = cdiv(common_attn_metadata.max_seq_len, self.block_size)\n"
_NARROW = "            max_num_blocks = min(max_num_blocks, self.max_num_blocks)\n"
_LAYER = "        self.mtp_block = OpenPanguDecoderLayer(config, prefix, vllm_config)\n"
_LOADED = "        return loaded_params\n"
_RENORM = (
    "        for layer in self.model.layers.values():\n"
    "            if hasattr(layer.mtp_block.self_attn, 'post_weight_load'):\n"
    "                layer.mtp_block.self_attn.post_weight_load()\n"
)
_LENGTHEN = "            common_attn_metadata.seq_lens[:] = (\n"
_COPY = (
    "            common_attn_metadata = __import__('copy').copy(common_attn_metadata)\n"
    "            own = self.own_seq_lens[: len(common_attn_metadata.seq_lens)]\n"
    "            common_attn_metadata.seq_lens = own.copy_(common_attn_metadata.seq_lens)\n"
)
_TABLE = "            self.block_table_with_sink[:, : self.num_sink_blocks] = torch.arange(\n"
_BUFFER = "            self.own_seq_lens = self.block_table_with_sink[:, 0].clone()\n"
_BUILDERS = "                GDNAttentionMetadataBuilder,\n"
_IMPORT = "from vllm.v1.attention.backends.gdn_attn import GDNAttentionMetadataBuilder\n"
_BAILING = "BailingLinearAttentionMetadataBuilder"

#: The bugs that stand between openPangu and the builder that lengthens the drafter's sequences.
IN_FRONT_OF_SHARED_LENGTHS = {
    "block table": Edit(_SINKS, _WIDTH, _WIDTH + _NARROW),
    "missing attribute": Edit(
        "model_executor/models/openpangu_mtp.py",
        _LAYER,
        _LAYER + "        self.mtp_block.use_sequence_parallel_moe = False\n",
    ),
    "sink blocks": Edit("v1/core/single_type_kv_cache_manager.py", _CHECK, _CHECK + _RESERVE),
    "sink layout": Edit(
        _SINKS,
        "            self.sink_value,\n            self_kv_cache,\n",
        "            self.sink_value,\n            self_kv_cache.transpose(1, 2),\n",
    ),
    "drafter's sink keys": Edit(
        "model_executor/models/openpangu_mtp.py", _LOADED, _RENORM + _LOADED
    ),
}
#: A CUDA graph reads the lengths where it captured them, so the builder needs a buffer of its own.
SHARED_LENGTHS = (
    Edit(_SINKS, _TABLE, _BUFFER + _TABLE),
    Edit(_SINKS, _LENGTHEN, _COPY + _LENGTHEN),
)
BAILING_STATE = (
    Edit(
        "v1/worker/gpu/model_states/mamba_hybrid.py",
        _IMPORT,
        f"{_IMPORT}from vllm.v1.attention.backends.linear_attn import {_BAILING}\n",
    ),
    Edit(
        "v1/worker/gpu/model_states/mamba_hybrid.py",
        _BUILDERS,
        f"{_BUILDERS}                {_BAILING},\n",
    ),
)
_ERNIE = "model_executor/models/ernie_mtp.py"
_PROCESSOR = "        self.logits_processor = LogitsProcessor(config.vocab_size)\n"
ERNIE_NORM = (
    Edit(
        _ERNIE,
        _PROCESSOR,
        _PROCESSOR + "        self.norm = RMSNorm(config.hidden_size, config.rms_norm_eps)\n",
    ),
    Edit(_ERNIE, "(lm_head, hidden_states)", "(lm_head, self.norm(hidden_states))"),
    Edit(_ERNIE, '("mtp", "embed_tokens",', '("mtp", "model.norm.", "embed_tokens",'),
)


def apply(edits, package):
    """Make the edits in a linked copy of the package."""
    for edit in edits:
        rewrite(package / edit.file, lambda text, e=edit: text.replace(e.old, e.new, 1))
