"""The first difference between two greedy outputs for one prompt."""

from dataclasses import dataclass, replace

from mtpcheck.backends._serving import Logprob, Output
from mtpcheck.results._model import Finding, Note
from mtpcheck.results._pictures import Divergence, Picture, Round, Stream, finite


@dataclass(frozen=True)
class Compared:
    positions: int  # that both engines computed from the same prefix
    finding: Finding | None = None
    near_tie: bool = False


def compare_outputs(
    prompt: tuple[int, ...],
    left: Output,
    right: Output,
    noise: float,
    rounds: tuple[tuple[Round, ...], tuple[Round, ...]] = ((), ()),
) -> Compared:
    """Logprobs may differ by `noise`. Tokens may part only where two are that close.

    Each side's `rounds` of drafts only go into a finding's picture.
    """

    def finding(rule: str, field: str, at: int, mine: object, theirs: object) -> Compared:
        message = f"The engines' '{field}' differ at output {at} of the prompt {list(prompt)}."
        notes = (Note("left", str(mine)), Note("right", str(theirs)))
        streams = _stream("left", left, rounds[0]), _stream("right", right, rounds[1])
        margin, is_least = _margin(left, right, at)
        drawn = Divergence(prompt, *streams, field, at, finite(margin), is_least, noise)
        found = Finding("compare", rule, "error", message, subject=field, notes=notes)
        return Compared(at, replace(found, picture=Picture(divergence=drawn)))

    for at, (mine, theirs) in enumerate(zip(left.logprobs, right.logprobs, strict=False)):
        if left.tokens[at] != right.tokens[at]:
            if max(_lead(mine, right.tokens[at]), _lead(theirs, left.tokens[at])) < noise:
                return Compared(at, near_tie=True)
            return finding(
                "other-token", "token_ids", at, left.tokens[: at + 1], right.tokens[: at + 1]
            )
        if not abs(mine.logprob - theirs.logprob) < noise:
            return finding("other-logprob", "logprobs", at, mine.logprob, theirs.logprob)
    shortest = min(len(left.logprobs), len(right.logprobs))
    if not len(left.tokens) == len(right.tokens) == shortest:
        return finding("other-length", "token_ids", shortest, left.tokens, right.tokens)
    return Compared(shortest)


def _stream(name: str, output: Output, rounds: tuple[Round, ...]) -> Stream:
    logprobs = tuple(finite(entry.logprob) for entry in output.logprobs)
    return Stream(name, tuple(output.tokens), logprobs, rounds)


def _margin(left: Output, right: Output, at: int) -> tuple[float | None, bool]:
    if at >= min(len(left.logprobs), len(right.logprobs)):
        return None, False
    mine, theirs = left.logprobs[at], right.logprobs[at]
    if left.tokens[at] == right.tokens[at]:
        return abs(mine.logprob - theirs.logprob), False
    return max(mine.lead_over(right.tokens[at]), theirs.lead_over(left.tokens[at]))


def _lead(chosen: Logprob, rival: int) -> float:
    others = dict(zip(chosen.top_tokens, chosen.top_logprobs, strict=True))
    return chosen.logprob - others.get(rival, float("-inf"))
