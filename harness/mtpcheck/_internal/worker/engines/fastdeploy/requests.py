"""A law's request as FastDeploy's API server would hand it to the scheduler."""

import time
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from fastdeploy.engine import request as requests
from fastdeploy.engine.sampling_params import SamplingParams

from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.fastdeploy.conventions import drawing

#: The token processor subtracts these, which the server and the engine's loop would have set.
_MOMENTS = [f.name for f in fields(requests.RequestMetrics) if f.name.endswith("_time")]


def make_request(
    name: str, prompt: Sequence[int], max_tokens: int, params: Params, end_token: int
) -> Any:
    """FastDeploy counts the end token among the output, so both limits are asked for with it."""
    stops = [[token] for token in params.stop_token_ids] + list(map(list, params.stop_sequences))
    bias = {entry.token: entry.amount for entry in params.logit_bias}
    chosen = SamplingParams(
        **drawing(params),
        min_p=params.min_p,
        repetition_penalty=params.repetition_penalty,
        presence_penalty=params.presence_penalty,
        frequency_penalty=params.frequency_penalty,
        max_tokens=max_tokens + 1,
        min_tokens=params.min_tokens and min(params.min_tokens + 1, max_tokens) + 1,
        logprobs=params.draft_logprobs if params.logprobs is None else params.logprobs,
        logits_processors_args={"logit_bias": bias} if bias else None,
    )
    if stops:
        chosen.stop_token_ids, chosen.stop_seqs_len = stops, list(map(len, stops))
    request = requests.Request(
        name,
        prompt_token_ids=list(prompt),
        prompt_token_ids_len=len(prompt),
        sampling_params=chosen,
        eos_token_ids=[end_token],
    )
    stamp(request)
    return request


def stamp(request: Any) -> None:
    for moment in _MOMENTS:
        setattr(request.metrics, moment, time.time())


def prefill_task(request: Any, row: int, start: int, blocks: Sequence[int]) -> Any:
    """The request as the scheduler sends it to the worker, with the rest of its prompt."""
    request.task_type, request.idx = requests.RequestType.PREFILL, row
    request.prefill_start_index, request.prefill_end_index = start, len(request.prompt_token_ids)
    request.block_tables = list(blocks)
    return request
