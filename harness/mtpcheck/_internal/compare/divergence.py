"""Lists the differences between two greedy outputs of one prompt.

Two positions are comparable only if the same tokens came before them, so the list ends at the first
token that differs. Each difference has a size, which `judge` compares with the engines' noise.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from mtpcheck._internal.compare.generation import Generation, Tokens
from mtpcheck._internal.compare.noise import logprob_distance
from mtpcheck._internal.results.outputs import Logprob, Output
from mtpcheck._internal.results.top_logprobs import have_whole_tops

#: The rules that a difference can have, each with the field of the output that it is about.
FIELD_OF_RULE = {
    "other-token": "token_ids",
    "not-the-best": "token_ids",
    "other-length": "token_ids",
    "other-logprob": "logprobs",
    "other-draft": "draft_token_ids",
    "other-acceptance": "num_accepted",
}
#: The size of a difference that no amount of noise explains.
_CERTAIN = float("inf")


@dataclass(frozen=True)
class OutputPair:
    """What the two engines generated for one prompt."""

    prompt: Tokens
    first: Generation
    second: Generation
    max_tokens: int
    #: How many tokens of the first engine's output were appended to the second engine's prompt.
    offset: int = 0


@dataclass(frozen=True)
class Difference:
    """One way in which the engines differ at one position of the first engine's output."""

    rule: str
    pair: OutputPair
    position: int
    #: How far noise would have to move a logprob to explain the difference, or None if unknown.
    size: float | None
    #: What the first and the second engine had there.
    values: tuple[object, object]
    #: For a difference in drafts or acceptance, the position at which their round starts.
    round: int | None = None


@dataclass
class OutputDiff:
    """Differences, and how many positions, drafts and rounds were compared to find them."""

    differences: list[Difference] = field(default_factory=list)
    positions: int = 0
    drafts: int = 0
    rounds: int = 0
    #: In the diff of a single pair, the position of the first token that differs, if one does.
    diverged_at: int | None = None

    def add(self, other: "OutputDiff") -> None:
        self.differences += other.differences
        self.positions += other.positions
        self.drafts += other.drafts
        self.rounds += other.rounds


def diff_tokens(pair: OutputPair) -> OutputDiff:
    """Compare the lengths, and then the tokens and logprobs up to the first token that differs."""
    diff, first, second = OutputDiff(), pair.first, pair.second
    lengths = len(first.output.tokens), pair.offset + len(second.output.tokens)
    remaining = pair.max_tokens - pair.offset
    if not (first.has_right_length(pair.max_tokens) and second.has_right_length(remaining)):
        diff.differences.append(Difference("other-length", pair, min(lengths), _CERTAIN, lengths))
    if first.has_wrong_logprob_count() or second.has_wrong_logprob_count():
        counts = len(first.output.logprobs), pair.offset + len(second.output.logprobs)
        diff.differences.append(Difference("other-logprob", pair, min(counts), _CERTAIN, counts))
    for position in range(pair.offset, min(*lengths, pair.max_tokens)):
        diff.positions += 1
        diff.differences += _differences_at(pair, position)
        if first.output.tokens[position] != second.output.tokens[position - pair.offset]:
            diff.diverged_at = position
            break
    return diff


def diff_drafts(
    pair: OutputPair, diff: OutputDiff, logit_margin: Callable[[Tokens, Tokens], float | None]
) -> None:
    """Compare drafts that were made from the same tokens, and the acceptance of equal drafts.

    The results are added to `diff`, which comes from `diff_tokens`. `logit_margin` is asked for the
    drafter's top-2 margin only where two drafts differ and neither engine has reported its own.
    """
    tokens = pair.first.output.tokens
    common_length = len(tokens) if diff.diverged_at is None else diff.diverged_at
    second_proposals = pair.second.proposals(pair.offset)
    for start, first in pair.first.proposals().items():
        second = second_proposals.get(start)
        if start > common_length or second is None:
            continue
        draft_pairs = zip(first.proposed[: len(tokens) - start], second.proposed, strict=False)
        for index, (first_draft, second_draft) in enumerate(draft_pairs):
            diff.drafts += 1
            if first_draft == second_draft:
                continue
            margins = [s.logit_margins[index] for s in (first, second) if s.logit_margins[index:]]
            context, earlier_drafts = (*pair.prompt, *tokens[:start]), tuple(first.proposed[:index])
            size = max(margins) if margins else logit_margin(context, earlier_drafts)
            drafts = first_draft, second_draft
            diff.differences.append(
                Difference("other-draft", pair, start + index, size, drafts, round=start)
            )
            break
    _diff_acceptance(pair, diff, common_length)


def _diff_acceptance(pair: OutputPair, diff: OutputDiff, common_length: int) -> None:
    second_rounds = {second.start: second for second in pair.second.rounds(pair.offset)}
    for first in pair.first.rounds():
        start, second = first.start, second_rounds.get(first.start)
        if second and second.drafts == first.drafts and start + len(first.drafts) < common_length:
            diff.rounds += 1
            if first.accepted != second.accepted:
                counts = first.accepted, second.accepted
                diff.differences.append(
                    Difference("other-acceptance", pair, start, _CERTAIN, counts, round=start)
                )


def _differences_at(pair: OutputPair, position: int) -> Iterator[Difference]:
    first_token = pair.first.output.tokens[position]
    second_token = pair.second.output.tokens[position - pair.offset]
    first = _logprob_at(pair.first.output, position)
    second = _logprob_at(pair.second.output, position - pair.offset)
    if first and second:
        values = [first.logprob, *first.top_logprobs], [second.logprob, *second.top_logprobs]
        yield Difference("other-logprob", pair, position, logprob_distance(first, second), values)
    tokens = first_token, second_token
    chosen = (first, first_token), (second, second_token)
    if gap := max((_gap_to_best(entry, token) for entry, token in chosen if entry), default=0):
        yield Difference("not-the-best", pair, position, gap, tokens)
    if first_token != second_token:
        margins = []
        for entry, rival in ((first, second_token), (second, first_token)):
            if entry and (have_whole_tops(entry) or rival in entry.top_tokens):
                margin, _ = entry.margin_over(rival)
                margins.append(abs(margin))
        yield Difference("other-token", pair, position, max(margins, default=None), tokens)


def _logprob_at(output: Output, position: int) -> Logprob | None:
    return output.logprobs[position] if position < len(output.logprobs) else None


def _gap_to_best(entry: Logprob, token: int) -> float:
    """Measure how far a greedy token lies below the best token by its own engine's logprobs.

    In a correct engine this is 0, however noisy the logprobs are.
    """
    if entry.token != token:
        return _CERTAIN
    return max(max(entry.top_logprobs, default=entry.logprob) - entry.logprob, 0.0)
