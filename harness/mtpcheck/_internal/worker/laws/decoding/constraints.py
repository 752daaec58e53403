"""Checks that an output obeys its request's constraints, whatever the request gets alone.

A comparison with the request alone misses a constraint that the engine never applies, or always
applies too widely. So the constraints' own meaning is checked too.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mtpcheck._internal.worker.engines.text_params import TextParams
from mtpcheck._internal.worker.laws.decoding.derive import reply_start
from mtpcheck._internal.worker.laws.decoding.violation import OutputLocation, Violation


class Breach(NamedTuple):
    """A token that a constraint forbids."""

    position: int
    #: What the constraint requires there.
    wanted: str


def first_breach(tokens: Sequence[int], params: TextParams) -> Breach | None:
    breaches = [
        *_banned_tokens(tokens, params),
        *_against_grammar(tokens, params),
        *_beyond_budget(tokens, params),
    ]
    return min(breaches, default=None)


def check_constraints(
    name: str, tokens: Sequence[int], params: TextParams, unconstrained: Sequence[int]
) -> Iterator[Violation]:
    """Check that the constraints hold, and that they change nothing before they have to.

    `unconstrained` has the tokens that the request must produce until one of them is forbidden.
    """

    def violation(position: int, problem: str, wanted: object) -> Violation:
        message = f"Request {name}'s 'token_ids' {problem} at index {position}."
        got, location = list(tokens[: position + 1]), OutputLocation(name, position)
        return Violation("broken-constraint", "token_ids", message, wanted, got, location)

    if breach := first_breach(tokens, params):
        yield violation(breach.position, "break a constraint of the request", breach.wanted)
    elif not _restarts_reasoning(unconstrained, params):
        breach = first_breach(unconstrained, params)
        free = unconstrained[: breach.position] if breach else unconstrained
        if (budget := params.thinking_budget) is not None and reply_start(free, params) > budget:
            free = free[:budget]
        for position, (got, wanted) in enumerate(zip(tokens, free, strict=False)):
            if got != wanted:
                problem = "avoid a token that no constraint forbids"
                yield violation(position, problem, list(free[: position + 1]))
                return


def _banned_tokens(tokens: Sequence[int], params: TextParams) -> Iterator[Breach]:
    for position, token in enumerate(tokens):
        if params.allowed and token not in params.allowed:
            yield Breach(position, "one of the allowed tokens")
        for phrase in params.banned:
            if tuple(tokens[: position + 1][-len(phrase) :]) == phrase:
                text = params.vocabulary.spell(phrase)
                yield Breach(position, f"no {list(phrase)}, which is the banned text {text!r}")


def _against_grammar(tokens: Sequence[int], params: TextParams) -> Iterator[Breach]:
    if not params.grammar:
        return
    vocabulary, start = params.vocabulary, reply_start(tokens, params)
    for position, (token, half) in enumerate(zip(tokens[start:], params.grammar, strict=False)):
        if vocabulary.half_of(token) != half:
            yield Breach(start + position, f"a token that matches {vocabulary.pattern_of(half)}")
    end = start + len(params.grammar)
    if end < len(tokens) and tokens[end] not in vocabulary.eos_tokens:
        yield Breach(end, "the end-of-sequence token, as the grammar is complete")


def _beyond_budget(tokens: Sequence[int], params: TextParams) -> Iterator[Breach]:
    budget, closing = params.thinking_budget, params.vocabulary.closing
    # An engine may let the model end its reasoning just where it would have been closed.
    if budget is None or params.vocabulary.reasoning_end in tokens[: budget + 1]:
        return
    if _restarts_reasoning(tokens[:budget], params):
        return
    for offset, (token, forced) in enumerate(zip(tokens[budget:], closing, strict=False)):
        if token != forced:
            wanted = f"{list(closing)}, which closes the reasoning after its budget of {budget}"
            yield Breach(budget + offset, wanted)


def _restarts_reasoning(tokens: Sequence[int], params: TextParams) -> bool:
    """Say whether the model happens to start or to close its reasoning, which moves the budget.

    Engines differ in what they then do, so only the request alone says what is right.
    """
    vocabulary = params.vocabulary
    chance = {vocabulary.reasoning_start, vocabulary.closing_word}.intersection(tokens)
    return params.thinking_budget is not None and bool(chance)
