"""The ranges of the numbers in a user's scenario, whatever the engine.

A value outside its range would be refused by an engine, or misjudged by a law. Either would look
like a bug of the engine.
"""

import math
from typing import NamedTuple

from mtpcheck._internal.scenarios import metadata
from mtpcheck._internal.scenarios.batch import MAX_TOKENS_PER_STEP, NAMES
from mtpcheck._internal.scenarios.decoding import MAX_DRAFTS, MAX_OUTPUT_TOKENS
from mtpcheck._internal.scenarios.request_options import MOST_SAMPLES


class Range(NamedTuple):
    low: float = 0
    high: float = math.inf
    #: Whether 0 is allowed too, although it is below `low`.
    or_zero: bool = False

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high or (self.or_zero and value == 0)

    def __str__(self) -> str:
        if self.high == math.inf:
            return f"at least {self.low:,}"
        return f"{'0, or ' if self.or_zero else ''}from {self.low:,} to {self.high:,}"


#: A request that runs alone gets one more, so that the law can see a tie for the last place.
_TOP_LOGPROBS = Range(0, 3)
_OUTPUT_INDEX = Range(0, MAX_OUTPUT_TOKENS - 1)
_STEPS = Range(0, 10_000)

#: The range of a field, or of each number in it, by its class and name. Others are at least 0.
RANGES = {
    "Settings.drafts": Range(0, MAX_DRAFTS),
    "Settings.mtp_layers": Range(1),
    "Settings.block_size": Range(1, 1024),
    "Settings.max_seqs": Range(1, 256),
    "Request.max_tokens": Range(1, MAX_OUTPUT_TOKENS),
    "Request.arrival": _STEPS,
    "Request.abort_after": _STEPS,
    "Request.accept": Range(0, MAX_DRAFTS),
    "Request.stop_at": _OUTPUT_INDEX,
    # At a lower temperature, rounding errors in the logits decide which token is sampled.
    "Params.temperature": Range(0.05, 2, or_zero=True),
    "Params.top_p": Range(0.01, 1),
    "Params.min_p": Range(0, 1),
    "Params.repetition_penalty": Range(0.01, 100),
    "Params.presence_penalty": Range(-2, 2),
    "Params.frequency_penalty": Range(-2, 2),
    "Params.seed": Range(0, 2**62),
    "Params.min_tokens": Range(0, MAX_OUTPUT_TOKENS),
    "Params.logprobs": _TOP_LOGPROBS,
    "Params.draft_logprobs": _TOP_LOGPROBS,
    "Bias.amount": Range(-100, 100),
    "RequestOptions.prompt_logprobs": _TOP_LOGPROBS,
    "RequestOptions.repetition_limit": Range(2),
    "RequestOptions.samples": Range(1, MOST_SAMPLES),
    "RequestOptions.stream": Range(1),
    "Op.counts": Range(0, MAX_TOKENS_PER_STEP),
    "Span.context": Range(0, metadata.MOST_CONTEXT),
    "Span.query": Range(1, metadata.MOST_QUERY),
    "MetadataScenario.padding": Range(0, metadata.MOST_PADDING),
    "SamplingScenario.drafts": Range(1, MAX_DRAFTS),
    "SamplingScenario.rounds": Range(1, 1000),
    "SamplingScenario.model": Range(0, 2**48),
    "HostileRow.after": Range(0, MAX_DRAFTS + 1),
}

#: The number of items in a list. Each item of `stop_sequences` has its own entry.
LENGTHS = {
    "DecodingScenario.requests": Range(1, len(NAMES)),
    "Request.prompt": Range(1),
    "Params.stop_sequences[]": Range(1),
    "BatchScenario.ops": Range(1),
    "MetadataScenario.groups": Range(1),
    "MetadataScenario.requests": Range(1, metadata.MOST_REQUESTS),
    "SamplingScenario.params": Range(1, 16),
    "HostileRow.after": Range(1),
}
