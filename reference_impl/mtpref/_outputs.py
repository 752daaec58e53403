"""What the engine hands back: plain data, with no tensor in it."""

from dataclasses import dataclass, field
from typing import Literal

FinishReason = Literal["stop", "length", "abort", "refused"]


@dataclass(frozen=True)
class Logprob:
    """One token under a model's own distribution, before any sampling parameter."""

    token_id: int
    logprob: float
    rank: int  # 1 for the likeliest token
    top: dict[int, float]  # the likeliest tokens, best first


@dataclass
class RequestOutput:
    """What a request has produced. It grows with each step until `finish_reason` is set."""

    request_id: str
    prompt_token_ids: list[int]
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)
    # Entry i is the drafter's best guess at the token that follows token_ids[i].
    draft_logprobs: list[Logprob] = field(default_factory=list)
    finish_reason: FinishReason | None = None
    num_drafted: int = 0
    num_accepted: int = 0
    num_cached_tokens: int = 0  # taken from the prefix cache, over all admissions
    num_preemptions: int = 0


@dataclass(frozen=True)
class RequestStep:
    """What one step did for one request."""

    request_id: str
    is_decode: bool
    num_scheduled_tokens: int
    draft_token_ids: list[int]  # verified in this step
    num_accepted: int  # of those drafts, whether or not a stop then cut the run short
    new_token_ids: list[int]
    next_draft_token_ids: list[int]  # proposed in this step; empty until the prefill ends
    finish_reason: FinishReason | None


@dataclass(frozen=True)
class GroupMetadata:
    """What the attention layers of one KV group were given. Sink blocks are included."""

    kind: str
    seq_lens: list[int]
    slot_mapping: list[int]
    block_table: list[list[int]]


@dataclass(frozen=True)
class StepMetadata:
    """The batch as the model saw it: in row order, without padding."""

    request_ids: list[str]
    query_start_loc: list[int]
    positions: list[int]
    groups: list[GroupMetadata]
    drafter: GroupMetadata | None  # of the drafter's first pass
    num_padded_rows: int


@dataclass(frozen=True)
class StepOutput:
    """One step. It is empty if nothing ran or, with async scheduling, nothing is read yet."""

    requests: list[RequestStep] = field(default_factory=list)
    finished: list[RequestOutput] = field(default_factory=list)
    preempted: list[str] = field(default_factory=list)
    metadata: StepMetadata | None = None
