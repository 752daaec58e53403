"""Compares every position of every prompt, going on from the same prefix after a divergence."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from mtpcheck._internal.compare.divergence import Difference, Pair, walk_drafts, walk_tokens
from mtpcheck._internal.compare.side import Answer, Side
from mtpcheck._internal.scenarios.decoding import Request

#: A prompt that has parted this often has shown what there is to see.
_MOST_RESTARTS = 8


@dataclass
class Tally:
    differences: list[Difference] = field(default_factory=list)
    positions: int = 0
    drafts: int = 0
    rounds: int = 0


def compare_greedy(
    requests: Sequence[Request],
    firsts: Sequence[Answer],
    seconds: Sequence[Answer],
    second: Side,
    with_drafts: bool,
) -> Tally:
    """Only the second engine is asked again, so the two need not be in memory at once."""
    tally = Tally()
    open_ = [
        (request, Pair(request.prompt, mine, theirs, request.max_tokens))
        for request, mine, theirs in zip(requests, firsts, seconds, strict=True)
    ]
    for restart in range(_MOST_RESTARTS + 1):
        parted = []
        for request, pair in open_:
            walk = walk_tokens(pair)
            if with_drafts:
                walk_drafts(pair, walk, second.draft_logit_margin)
            tally.differences += walk.differences
            tally.positions += walk.positions
            tally.drafts += walk.drafts
            tally.rounds += walk.rounds
            end = min(len(pair.first.output.tokens), pair.max_tokens)
            if walk.parted is not None and walk.parted + 1 < end:
                parted.append((request, replace(pair, offset=walk.parted + 1)))
        if not parted or restart == _MOST_RESTARTS:
            break
        answers = second.generate([_from_prefix(*each) for each in parted])
        open_ = [(r, replace(p, second=a)) for (r, p), a in zip(parted, answers, strict=True)]
    return tally


def _from_prefix(request: Request, pair: Pair) -> Request:
    prompt = (*pair.prompt, *pair.first.output.tokens[: pair.offset])
    return replace(request, prompt=prompt, max_tokens=request.max_tokens - pair.offset)
