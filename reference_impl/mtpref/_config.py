"""The engine's settings, with every default filled in."""

from dataclasses import dataclass

import torch

MAX_SPECULATIVE_TOKENS = 8
_LEAST = {
    "num_speculative_tokens": 0,
    "num_mtp_layers": 1,
    "block_size": 1,
    "num_blocks": 1,
    "max_num_seqs": 1,
    "max_model_len": 2,
    "max_prefill_tokens": 1,
}


@dataclass(frozen=True, kw_only=True)
class EngineConfig:
    """See `LLM` for what each setting means."""

    num_speculative_tokens: int = 2
    num_mtp_layers: int = 1
    mask_first_embedding: bool = True
    feed_normed_state: bool = False
    block_size: int = 16
    num_blocks: int = 512
    max_num_seqs: int = 32
    max_model_len: int = 512
    max_prefill_tokens: int = 512
    enable_prefix_caching: bool = True
    reorder: bool = True
    async_scheduling: bool = False
    graphs: bool = False
    kernels: str = "torch"
    device: str = "cpu"
    dtype: torch.dtype = torch.float32

    def __post_init__(self) -> None:
        for name, least in _LEAST.items():
            value = getattr(self, name)
            if type(value) is not int or value < least:
                raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
        if self.num_speculative_tokens > MAX_SPECULATIVE_TOKENS:
            raise ValueError(
                f"num_speculative_tokens must be at most {MAX_SPECULATIVE_TOKENS}, "
                f"not {self.num_speculative_tokens}"
            )

    @property
    def decode_len(self) -> int:
        """Tokens that a decoding request runs in a step: its last token and the drafts."""
        return 1 + self.num_speculative_tokens

    @property
    def draft_lookahead(self) -> int:
        """KV slots that the drafter writes past the target's: each draft but the last."""
        return max(self.num_speculative_tokens - 1, 0)

    def slots_for(self, num_tokens: int) -> int:
        """The most KV slots that a request touches on its way to `num_tokens` tokens.

        Its last step starts at the last token but one. Async scheduling runs one step more.
        """
        steps = 2 if self.async_scheduling else 1
        return num_tokens - 2 + steps * self.decode_len + self.draft_lookahead

    @property
    def row_len(self) -> int:
        """Room for a request's tokens, with those sampled and drafted past its end."""
        return self.max_model_len + 3 * self.decode_len

    def blocks_for(self, num_slots: int) -> int:
        return -(-num_slots // self.block_size)
