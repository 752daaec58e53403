"""What FastDeploy's server adds to OpenAI's completions API. This module does not import it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mtpcheck._internal.results.outputs import Output
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.dialect import COMMON_PARAMS, Dialect, DraftCounts
from mtpcheck._internal.worker.engines.fastdeploy.conventions import drawing


class FastDeployDialect(Dialect):
    name = "fastdeploy"
    # With speculation, FastDeploy accepts no logit bias. Its `min_tokens` is left out because it
    # holds back only the model's end token, and not a request's stop tokens.
    accepted_params = (
        *COMMON_PARAMS, "top_k", "repetition_penalty", "stop_token_ids", "min_p", "draft_logprobs",
    )  # fmt: skip
    token_ids_field = "completion_token_ids"
    draft_logprobs_field = "draft_logprobs"
    drafted_counter = "fastdeploy:spec_decode_num_draft_tokens_total"
    accepted_counter = "fastdeploy:spec_decode_num_accepted_tokens_total"
    stops_drafting_near_limit = True

    def request_body(
        self, prompt: Sequence[int], max_tokens: int, params: Params
    ) -> dict[str, Any]:
        body = super().request_body(prompt, max_tokens, params)
        body |= {"return_token_ids": True, "prompt_token_ids": list(prompt)}
        body["include_draft_logprobs"] = body.pop("draft_logprobs") is not None
        body |= drawing(params)
        body["max_tokens"] = max_tokens + 1  # The limit includes the end token that is appended.
        body["min_tokens"] = 0  # By default, the end token cannot come first.
        if body["include_draft_logprobs"]:
            body["logprobs"] = max(params.logprobs or 0, params.draft_logprobs or 0)
        return body

    def normalize_output(self, output: Output, max_tokens: int, params: Params) -> Output:
        """Remove the end token that FastDeploy appends to every output.

        An end token that the model chose is kept. One that follows a stop token, or that takes the
        place of the last token that the limit allows, is removed.
        """
        follows_stop_token = not set(output.tokens[-2:-1]).isdisjoint(params.stop_token_ids)
        if not follows_stop_token and len(output.tokens) != max_tokens + 1:
            return output
        end, reason = len(output.tokens) - 1, output.finish_reason
        return replace(
            output,
            tokens=output.tokens[:end],
            finish_reason="stop" if follows_stop_token and reason == "length" else reason,
            logprobs=output.logprobs[:-1],
            draft_logprobs=output.draft_logprobs[:end],
        )

    def draft_counts(self, choices: Sequence[Any]) -> DraftCounts | None:
        """Leave out the target's own token of each step, which FastDeploy counts as accepted."""
        for choice in reversed(choices):
            if metrics := choice.get("speculate_metrics"):
                by_head = metrics.get("accepted_tokens_per_head")
                if not by_head:  # The number of steps is unknown, so these counts prove nothing.
                    return None
                accepted = int(metrics.get("accepted_tokens", 0)) - int(by_head[0])
                return DraftCounts(accepted + int(metrics.get("rejected_tokens", 0)), accepted)
        return None
