"""Makes the picture of a `decoding` finding: a request's output beside its output alone."""

from collections.abc import Sequence
from dataclasses import replace

from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.results.outputs import Logprob, rounds_of
from mtpcheck._internal.results.pictures import (
    Divergence,
    LogprobEntry,
    Picture,
    Round,
    Stream,
    finite,
)
from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.worker.laws.decoding.expected import ExpectedOutput, expected_end
from mtpcheck._internal.worker.laws.decoding.serve import ServedRequest
from mtpcheck._internal.worker.laws.decoding.violation import Violation


def finding_with_picture(
    violation: Violation,
    served: ServedRequest,
    expectation: ExpectedOutput,
    capabilities: DecodingCapabilities,
) -> Finding:
    """Return the finding of a violation in one request's output, with a picture."""
    if (location := violation.location) is None:
        return violation.finding
    tokens = served.output.tokens
    end = expected_end(expectation.alone.tokens, expectation, capabilities.eos_token_ids).length
    rounds = rounds_of(served.steps)
    start = location.round_start
    drafts = tuple(location.drafts)
    was_verified = any((r.start, r.drafts[: len(drafts)]) == (start, drafts) for r in rounds)
    if drafts and start is not None and not was_verified:
        rounds += (Round(start, drafts, 0, verified=False),)

    def stream(
        name: str, tokens: Sequence[int], entries: Sequence[Logprob], rounds: tuple[Round, ...] = ()
    ) -> Stream:
        logprobs = tuple(finite(entry.logprob) for entry in entries)
        entry = LogprobEntry.at(location.index, entries)
        return Stream(f"{location.request} {name}", tuple(tokens), logprobs, rounds, entry)

    divergence = Divergence(
        expectation.request.prompt,
        stream("alone", expectation.alone.tokens[:end], location.expected_logprobs),
        stream("in the scenario", tokens, location.actual_logprobs, rounds),
        violation.finding.subject,
        location.index,
        finite(location.margin),
        location.margin_is_lower_bound,
        capabilities.tolerance,
        location.round_start,
        location.clean_draft,
    )
    return replace(violation.finding, picture=Picture(divergence=divergence))
