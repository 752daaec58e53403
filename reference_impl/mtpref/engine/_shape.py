"""All that the host tells the device about a step, beside the persistent batch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from mtpref._params import SamplingParams
from mtpref.engine._plan import Scheduled


@dataclass(frozen=True)
class Features:
    """Sampling work that some request needs. Work that none needs is skipped."""

    random: bool
    truncation: bool
    penalties: bool
    logit_bias: bool
    min_tokens: bool
    logprobs: int | None
    draft_logprobs: int | None

    @classmethod
    def of(cls, params: Sequence[SamplingParams]) -> "Features":
        return cls(
            random=any(p.temperature > 0 for p in params),
            truncation=any(p.top_k > 0 or p.top_p < 1 or p.min_p > 0 for p in params),
            penalties=any(
                p.repetition_penalty != 1 or p.presence_penalty or p.frequency_penalty
                for p in params
            ),
            logit_bias=any(p.logit_bias for p in params),
            min_tokens=any(p.min_tokens for p in params),
            logprobs=_most(p.logprobs for p in params),
            draft_logprobs=_most(p.draft_logprobs for p in params),
        )


@dataclass(frozen=True)
class StepShape:
    """Two steps of one shape launch the same kernels, so a shape is the key of a graph."""

    num_reqs: int
    num_tokens: int
    num_decodes: int  # rows at the front that decode
    max_query_len: int
    max_seq_len: int  # an upper bound
    features: Features

    @classmethod
    def of(cls, rows: Sequence[Scheduled]) -> "StepShape":
        return cls(
            num_reqs=len(rows),
            num_tokens=sum(row.num_tokens for row in rows),
            num_decodes=len(list(takewhile(lambda row: row.is_decode, rows))),
            max_query_len=max(row.num_tokens for row in rows),
            max_seq_len=max(row.max_seq_len for row in rows),
            features=Features.of([row.request.params for row in rows]),
        )


def _most(counts: Iterable[int | None]) -> int | None:
    return max((int(count) for count in counts if count is not None), default=None)
