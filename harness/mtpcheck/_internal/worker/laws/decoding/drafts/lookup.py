"""Judges drafts that an engine looks up in the request's own tokens, as n-gram drafting does.

Engines differ in which match they prefer. All of them copy what followed an earlier occurrence of
the last token, so that is what is checked.
"""

from collections.abc import Sequence

from mtpcheck._internal.results.judgement import Count
from mtpcheck._internal.worker.laws.decoding.drafts.proposal import Proposal
from mtpcheck._internal.worker.laws.decoding.violation import OutputLocation, Violation


def check_lookup(
    proposal: Proposal, prompt: Sequence[int], first: int, count: Count
) -> Violation | None:
    """Check the drafts from place `first` on. Those before it are a model's, and are text too."""
    text, drafts = [*prompt, *proposal.tokens, *proposal.drafts[:first]], proposal.drafts[first:]
    continuations = [
        text[start : start + len(drafts)]
        for start in range(1, len(text))
        if text[start - 1] == text[-1]
    ]
    # An engine with a fixed number of drafts repeats the last token where it has nothing to copy.
    # What it copies then ends with that token too.
    allowed = ([*copied, *[text[-1]] * len(drafts)] for copied in ([], *continuations))
    if any(tokens[: len(drafts)] == drafts for tokens in allowed):
        count.judged += len(drafts)
        return None
    generated = len(proposal.tokens)
    message = (
        f"At output {generated}, request {proposal.request}'s 'draft_token_ids' have {drafts} "
        f"after token {text[-1]}, but that token is never followed by these in the request's "
        "text. The output stays right; acceptance falls."
    )
    location = OutputLocation(
        proposal.request, generated + first, round_start=generated, drafts=proposal.drafts
    )
    return Violation("wrong-draft", "draft_token_ids", message, continuations, drafts, location)
