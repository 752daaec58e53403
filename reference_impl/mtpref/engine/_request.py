"""A request, as the host knows it."""

from collections.abc import Sequence

from mtpref._outputs import FinishReason, RequestOutput
from mtpref._params import SamplingParams

NO_TOKEN = -1


class Request:
    """Holds only what has been read back. With async scheduling the device is a step ahead."""

    def __init__(
        self,
        request_id: str,
        prompt: Sequence[int],
        params: SamplingParams,
        *,
        seed: int = 0,
        eos_token_ids: Sequence[int] = (),
        max_model_len: int = 512,
        draft_script: Sequence[int] = (),
    ) -> None:
        self.request_id = request_id
        self.params = params
        self.seed = seed
        self.output = RequestOutput(request_id, list(prompt))
        self.token_ids = list(prompt)  # the prompt, then the output
        self.prompt_len = len(prompt)
        self.max_len = min(len(prompt) + params.max_tokens, max_model_len)
        self.draft_script = list(draft_script[: max(self.max_len - len(prompt), 0)])
        self.stop_token_ids = {
            *params.stop_token_ids,
            *(() if params.ignore_eos else eos_token_ids),
        }
        # As in vLLM, min_tokens bans EOS even where EOS would not stop the request.
        self.early_banned = sorted({*params.stop_token_ids, *eos_token_ids})
        self.draft_token_ids: list[int] = []  # what its next decode step verifies

        self.num_computed = 0  # tokens whose KV is in the cache for good
        self.num_unread = 0  # tokens of launched steps that have not been read
        self.num_to_prefill = 0  # tokens of the prefill that have not been launched
        self.block_ids: list[list[int]] = []  # of each KV group; empty while it waits
        self.block_hashes: list[bytes] = []
        self.num_published = 0  # leading blocks that the prefix cache has been offered

    @property
    def prefill_len(self) -> int:
        """Where a prefill ends.

        After a preemption it ends before the last token, samples nothing and only drafts. That
        restores the very state that was lost, so a seeded request goes on as it would have.
        """
        return len(self.token_ids) - 1 if self.output.token_ids else self.prompt_len

    def append(self, token_ids: Sequence[int]) -> list[int]:
        """Take tokens one by one, as a stop can fall inside an accepted run. Return those kept."""
        kept = []
        for token in token_ids:
            kept.append(token)
            self.token_ids.append(token)
            self.output.token_ids.append(token)
            self.output.finish_reason = self._finish_reason()
            if self.output.finish_reason:
                break
        return kept

    def _finish_reason(self) -> FinishReason | None:
        output = self.output.token_ids
        if len(output) > self.params.min_tokens:
            if output[-1] in self.stop_token_ids:
                return "stop"
            if any(tuple(output[-len(stop) :]) == stop for stop in self.params.stop_sequences):
                return "stop"
        return "length" if len(self.token_ids) >= self.max_len else None
