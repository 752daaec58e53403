"""What passes between the scheduler and the model runner."""

from dataclasses import dataclass, field

from mtpref._outputs import Logprob
from mtpref.engine._request import Request


@dataclass(frozen=True)
class Scheduled:
    """One request's share of a step."""

    request: Request
    num_tokens: int
    max_seq_len: int  # its length with these tokens, if every unread draft was accepted
    is_decode: bool
    is_new: bool  # just admitted, for the first time or after a preemption
    has_drafts: bool  # false for a chunk that does not end the prefill


@dataclass
class Plan:
    """A step. Every running request is in it."""

    scheduled: dict[str, Scheduled] = field(default_factory=dict)
    preempted: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Result:
    """What a step computed for one request."""

    token_ids: list[int]  # the accepted drafts and one token more; none in mid-prefill
    logprobs: list[Logprob]
    draft_token_ids: list[int]
    draft_logprobs: list[Logprob]
