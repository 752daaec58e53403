"""Builds FastDeploy's `Request` objects, as its API server would hand them to the scheduler."""

import inspect
import time
from collections.abc import Sequence
from dataclasses import fields
from functools import cache
from typing import Any

from fastdeploy.engine.request import Request, RequestMetrics, RequestType
from fastdeploy.engine.sampling_params import SamplingParams

from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.fastdeploy.blame import errors_as_unsupported
from mtpcheck._internal.worker.engines.fastdeploy.conventions import drawing

#: The token processor computes latencies from these. The server and the engine's loop set them.
_TIMESTAMPS = [f.name for f in fields(RequestMetrics) if f.name.endswith("_time")]


@errors_as_unsupported("make a request")
def make_request(
    name: str, prompt: Sequence[int], max_tokens: int, params: Params, end_token: int
) -> Any:
    """Translate a law's request into FastDeploy's.

    FastDeploy counts the end token as part of the output, so both max_tokens and min_tokens are
    raised to leave room for it.
    """
    stops = [[token] for token in params.stop_token_ids] + list(map(list, params.stop_sequences))
    bias = {entry.token: entry.amount for entry in params.logit_bias}
    sampling_params = SamplingParams(
        **drawing(params),
        min_p=params.min_p,
        repetition_penalty=params.repetition_penalty,
        presence_penalty=params.presence_penalty,
        frequency_penalty=params.frequency_penalty,
        max_tokens=max_tokens + 1,
        min_tokens=min(params.min_tokens + 1, max_tokens) + 1 if params.min_tokens else 0,
        logprobs=params.draft_logprobs if params.logprobs is None else params.logprobs,
        logits_processors_args={"logit_bias": bias} if bias else None,
    )
    if stops:
        sampling_params.stop_token_ids, sampling_params.stop_seqs_len = stops, list(map(len, stops))
    request = new_request(name, prompt, sampling_params, end_token)
    set_timestamps(request)
    return request


def new_request(name: str, prompt: Sequence[int], sampling_params: Any, end_token: int) -> Any:
    """Make a request of tokens. What else the constructor requires, such as messages, is None."""
    given = {
        "prompt_token_ids": list(prompt),
        "prompt_token_ids_len": len(prompt),
        "sampling_params": sampling_params,
        "eos_token_ids": [end_token],
    }
    return Request(name, **dict.fromkeys(_required_arguments()) | given)


@cache
def _required_arguments() -> tuple[str, ...]:
    _, *parameters = inspect.signature(Request).parameters.values()
    return tuple(p.name for p in parameters if p.default is p.empty and p.kind < p.VAR_KEYWORD)


def set_timestamps(request: Any) -> None:
    for timestamp in _TIMESTAMPS:
        setattr(request.metrics, timestamp, time.time())


def prefill_task(request: Any, row: int, start: int, blocks: Sequence[int]) -> Any:
    """Turn a request into the scheduler's task that prefills its prompt from `start` to the end."""
    request.task_type, request.idx = RequestType.PREFILL, row
    request.prefill_start_index, request.prefill_end_index = start, len(request.prompt_token_ids)
    request.block_tables = list(blocks)
    return request
