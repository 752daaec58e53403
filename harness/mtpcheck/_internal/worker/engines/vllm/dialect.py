"""What vLLM's server adds to OpenAI's completions API. This module does not import vLLM."""

from collections.abc import Sequence
from typing import Any

from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.dialect import COMMON_PARAMS, Dialect


class VllmDialect(Dialect):
    name = "vllm"
    # With speculation, vLLM accepts no logit bias.
    accepted_params = (
        *COMMON_PARAMS, "top_k", "repetition_penalty", "stop_token_ids", "min_tokens",
    )  # fmt: skip
    token_ids_field = "token_ids"
    drafted_counter = "vllm:spec_decode_num_draft_tokens_total"
    accepted_counter = "vllm:spec_decode_num_accepted_tokens_total"
    cannot_ignore_eos = False

    def request_body(
        self, prompt: Sequence[int], max_tokens: int, params: Params
    ) -> dict[str, Any]:
        body = super().request_body(prompt, max_tokens, params)
        body |= {"return_token_ids": True, "return_tokens_as_token_ids": True, "ignore_eos": True}
        return body
