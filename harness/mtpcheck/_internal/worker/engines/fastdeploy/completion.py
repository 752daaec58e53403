"""Reads what FastDeploy tells a client as a request ends: its finish reason and its counts."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from fastdeploy.entrypoints.openai.protocol import CompletionRequest
from fastdeploy.entrypoints.openai.serving_completion import OpenAIServingCompletion

from mtpcheck._internal.worker.engines.fastdeploy.blame import errors_as_unsupported
from mtpcheck._internal.worker.engines.fastdeploy.observer import ObservedStep
from mtpcheck._internal.worker.engines.reflection import call_with


@errors_as_unsupported("ask the API server for a finish reason")
def finish_reason(request: Any, last_result: Any, tokens: list[int]) -> str:
    """Have the API server's own code answer a completion. `tokens` include the end token."""
    server = call_with(
        OpenAIServingCompletion,
        engine_client=SimpleNamespace(),
        **dict.fromkeys(("models", "pid", "ips", "max_waiting_time")),
    )
    result = last_result.to_dict() | {"output_token_ids": len(tokens)}
    # There is no tokenizer, which text and logprobs would need.
    result["outputs"] |= {
        "token_ids": tokens, "text": "", "top_logprobs": None, "draft_top_logprobs": None
    }  # fmt: skip
    prompt, max_tokens = list(request.prompt_token_ids), request.sampling_params.max_tokens
    response = call_with(
        server.request_output_to_completion_response,
        final_res_batch=[result],
        request=CompletionRequest(prompt=prompt, max_tokens=max_tokens),
        request_id=request.request_id,
        created_time=0,
        model_name="",
        prompt_batched_token_ids=[prompt],
        completion_batched_token_ids=[tokens],
        prompt_tokens_list=[""],
        text_after_process_list=[""],
        max_tokens_list=[max_tokens],
    )
    return str(response.choices[0].finish_reason)


def draft_totals(
    last_result: Any, results: int, steps: Sequence[ObservedStep], drafts: int
) -> tuple[int, int]:
    """Return the drafted and accepted tokens by FastDeploy's `speculate_metrics`.

    `results` is how many steps gave the request tokens. FastDeploy defines its counts otherwise
    than the law does, and only those differences are taken from the steps:

    - A step has `drafts + 1` candidates, even if it verified fewer drafts, as a prefill does.
    - The target's own token counts as accepted, and drafts beyond the request's end do not.

    An aborted request has no metrics, nor has any in older commits. The steps' sums then stand in.
    """
    verified, accepted = sum(len(s.verified) for s in steps), sum(s.accepted for s in steps)
    metrics = last_result and getattr(last_result.metrics, "speculate_metrics", None)
    if not metrics:
        return verified, accepted
    never_drafted = results * drafts - verified
    beyond_end = steps[-1].accepted + 1 - len(last_result.outputs.token_ids)
    candidates = metrics.accepted_tokens + metrics.rejected_tokens
    return (
        candidates - results - never_drafted,
        metrics.accepted_tokens - results + beyond_end,
    )
