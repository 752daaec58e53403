"""Every difference between two greedy outputs, as far as they have the same prefix."""

from collections.abc import Callable
from dataclasses import dataclass, field

from mtpcheck._internal.compare.noise import distance
from mtpcheck._internal.compare.side import Answer, Tokens
from mtpcheck._internal.results.outputs import Logprob, Output

FIELDS = {
    "other-token": "token_ids",
    "not-the-best": "token_ids",
    "other-length": "token_ids",
    "other-logprob": "logprobs",
    "other-draft": "draft_token_ids",
    "other-acceptance": "num_accepted",
}
CERTAIN = float("inf")


@dataclass(frozen=True)
class Pair:
    """The second engine's prompt also had the first `offset` tokens of the first's output."""

    prompt: Tokens
    first: Answer
    second: Answer
    max_tokens: int
    offset: int = 0


@dataclass(frozen=True)
class Difference:
    """`size` is the logprob that noise would have to move to explain it; None if unknown."""

    rule: str
    pair: Pair
    at: int
    size: float | None
    values: tuple[object, object]
    round: int | None = None


@dataclass
class Walk:
    differences: list[Difference] = field(default_factory=list)
    positions: int = 0
    drafts: int = 0
    rounds: int = 0
    #: The index at which the tokens parted, if they did.
    parted: int | None = None


def walk_tokens(pair: Pair) -> Walk:
    walk, mine, theirs = Walk(), pair.first.output, pair.second.output
    lengths = len(mine.tokens), pair.offset + len(theirs.tokens)
    if not pair.first.is_whole(pair.max_tokens) or not pair.second.is_whole(
        pair.max_tokens - pair.offset
    ):
        walk.differences.append(Difference("other-length", pair, min(lengths), CERTAIN, lengths))
    sides = pair.first, pair.second
    if any(s.has_logprobs and len(s.output.logprobs) != len(s.output.tokens) for s in sides):
        counts = len(mine.logprobs), pair.offset + len(theirs.logprobs)
        walk.differences.append(Difference("other-logprob", pair, min(counts), CERTAIN, counts))
    for at in range(pair.offset, min(*lengths, pair.max_tokens)):
        walk.positions += 1
        tokens = mine.tokens[at], theirs.tokens[at - pair.offset]
        entries = _entry(mine, at), _entry(theirs, at - pair.offset)
        found: list[tuple[str, float | None, tuple[object, object]]] = []
        if entries[0] and entries[1]:
            values = [[e.logprob, *e.top_logprobs] for e in entries if e]
            found.append(
                ("other-logprob", distance(entries[0], entries[1]), (values[0], values[1]))
            )
        own = [(entry, token) for entry, token in zip(entries, tokens, strict=True) if entry]
        if behind := max((_behind_own_best(*each) for each in own), default=0):
            found.append(("not-the-best", behind, tokens))
        if tokens[0] != tokens[1]:
            logit_margins = [
                e.margin_over(t)[0] for e, t in zip(entries, tokens[::-1], strict=True) if e
            ]
            found.append(("other-token", max(map(abs, logit_margins), default=None), tokens))
            walk.parted = at
        walk.differences += [Difference(rule, pair, at, size, both) for rule, size, both in found]
        if walk.parted is not None:
            break
    return walk


def walk_drafts(pair: Pair, walk: Walk, lead: Callable[[Tokens, Tokens], float | None]) -> None:
    """Compare drafts that were made from the same tokens, and what became of equal ones."""
    tokens = pair.first.output.tokens
    shared = len(tokens) if walk.parted is None else walk.parted
    theirs = pair.second.proposals(pair.offset)
    for at, mine in pair.first.proposals().items():
        if at > shared or at not in theirs:
            continue
        both = zip(mine.proposed[: len(tokens) - at], theirs[at].proposed, strict=False)
        for place, drafts in enumerate(both):
            walk.drafts += 1
            if drafts[0] != drafts[1]:
                known = [
                    request_step.logit_margins[place]
                    for request_step in (mine, theirs[at])
                    if request_step.logit_margins[place:]
                ]
                before = (*pair.prompt, *tokens[:at]), tuple(mine.proposed[:place])
                size = max(known) if known else lead(*before)
                walk.differences.append(
                    Difference("other-draft", pair, at + place, size, drafts, at)
                )
                break
    others = {each.start: each for each in pair.second.rounds(pair.offset)}
    for one in pair.first.rounds():
        other = others.get(one.start)
        if other and other.drafts == one.drafts and one.start + len(one.drafts) < shared:
            walk.rounds += 1
            if (counts := (one.accepted, other.accepted))[0] != counts[1]:
                walk.differences.append(
                    Difference("other-acceptance", pair, one.start, CERTAIN, counts, one.start)
                )


def _entry(output: Output, at: int) -> Logprob | None:
    return output.logprobs[at] if at < len(output.logprobs) else None


def _behind_own_best(entry: Logprob, token: int) -> float:
    """A greedy token is the best by its engine's own logprobs, however noisy those are."""
    if entry.token != token:
        return CERTAIN
    return max(max(entry.top_logprobs, default=entry.logprob) - entry.logprob, 0.0)
