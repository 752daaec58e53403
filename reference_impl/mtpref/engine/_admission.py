"""The checks that a request passes before it is queued."""

import operator
from collections.abc import Iterable

from mtpref._config import EngineConfig
from mtpref._errors import RequestError
from mtpref.engine._request import NO_TOKEN, Request


def token_list(what: str, tokens: Iterable[int]) -> list[int]:
    """Plain integers from a list, an array or a tensor."""
    if isinstance(tokens, str | bytes):
        raise RequestError(f"{what} must be token ids, not text: the engine has no tokenizer")
    try:
        return [operator.index(token) for token in tokens]
    except TypeError as error:
        raise RequestError(f"{what} must be a list of token ids: {error}") from None


def check_request(request: Request, config: EngineConfig, vocab_size: int) -> None:
    if request.prompt_len == 0:
        raise RequestError("the prompt is empty")
    if request.prompt_len >= config.max_model_len:
        raise RequestError(
            f"the prompt has {request.prompt_len} tokens, which leaves no room for output "
            f"in max_model_len={config.max_model_len}"
        )
    _check_vocabulary(request, vocab_size)
    if request.params.draft_logprobs is not None and not config.num_speculative_tokens:
        raise RequestError("draft_logprobs needs speculation, and num_speculative_tokens is 0")
    # A request that fits the pool alone always ends, as the oldest is never preempted.
    needed = config.blocks_for(config.slots_for(request.max_len))
    if needed > config.num_blocks:
        raise RequestError(
            f"it can never fit: its prompt, output and drafts need {needed} KV blocks "
            f"of {config.block_size} tokens, and num_blocks is {config.num_blocks}"
        )


def _check_vocabulary(request: Request, vocab_size: int) -> None:
    params = request.params
    named: dict[str, Iterable[int]] = {
        "the prompt": request.token_ids,
        "logit_bias": params.logit_bias,
        "stop_token_ids": params.stop_token_ids,
        "stop_sequences": [token for stop in params.stop_sequences for token in stop],
        "draft_script": [token for token in request.draft_script if token != NO_TOKEN],
    }
    for what, tokens in named.items():
        for token in tokens:
            if not 0 <= token < vocab_size:
                raise RequestError(
                    f"{what} has token {token}, outside the vocabulary of {vocab_size} tokens"
                )
    for what, count in (("logprobs", params.logprobs), ("draft_logprobs", params.draft_logprobs)):
        if count is not None and count > vocab_size:
            raise RequestError(f"{what} is {count}, above the vocabulary of {vocab_size} tokens")
    if params.min_tokens and len(request.early_banned) >= vocab_size:
        raise RequestError("min_tokens cannot be met: every token is a stop token")
