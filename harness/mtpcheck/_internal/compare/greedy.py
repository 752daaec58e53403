"""Compares two engines' greedy outputs at every position of every prompt.

Once two outputs diverge, the tokens that follow are not comparable. The second engine is then
restarted with the first engine's tokens in its prompt, so that the rest is compared too:

    first engine     a b c d e f
    second engine    a b X           diverges at position 2
    restarted        - - - d e f     its prompt now ends in a b c
"""

from collections.abc import Sequence
from dataclasses import replace

from mtpcheck._internal.compare.divergence import OutputDiff, OutputPair, diff_drafts, diff_tokens
from mtpcheck._internal.compare.generation import Generation, TokenGenerator
from mtpcheck._internal.scenarios.decoding import Request

#: More restarts of a prompt that has diverged this often would show nothing new.
_MAX_RESTARTS = 8


def compare_greedy(
    requests: Sequence[Request],
    first_generations: Sequence[Generation],
    second_generations: Sequence[Generation],
    second_engine: TokenGenerator,
) -> OutputDiff:
    """Collect the differences of all prompts.

    Only the second engine is restarted, so the two engines need not be in memory at once.
    """
    total = OutputDiff()
    pending = [
        (request, OutputPair(request.prompt, first, second, request.max_tokens))
        for request, first, second in zip(
            requests, first_generations, second_generations, strict=True
        )
    ]
    for restart in range(_MAX_RESTARTS + 1):
        diverged = []
        for request, pair in pending:
            diff = diff_tokens(pair)
            diff_drafts(pair, diff, second_engine.draft_logit_margin)
            total.add(diff)
            end = min(len(pair.first.output.tokens), pair.max_tokens)
            if diff.diverged_at is not None and diff.diverged_at + 1 < end:
                diverged.append((request, replace(pair, offset=diff.diverged_at + 1)))
        if not diverged or restart == _MAX_RESTARTS:
            break
        restarted = second_engine.generate([_restart(request, pair) for request, pair in diverged])
        pending = [
            (request, replace(pair, second=generation))
            for (request, pair), generation in zip(diverged, restarted, strict=True)
        ]
    return total


def _restart(request: Request, pair: OutputPair) -> Request:
    prompt = (*pair.prompt, *pair.first.output.tokens[: pair.offset])
    return replace(request, prompt=prompt, max_tokens=request.max_tokens - pair.offset)
