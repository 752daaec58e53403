"""Makes the picture of a `decoding` finding: a request's output beside its output alone."""

from dataclasses import replace

from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.results.outputs import rounds_of
from mtpcheck._internal.results.pictures import Divergence, Picture, Round, Stream, finite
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
    if (
        location.drafts
        and start is not None
        and all(verified.start != start for verified in rounds)
    ):
        # The request ended before these drafts were verified.
        rounds += (Round(start, tuple(location.drafts), 0),)
    wanted = tuple(finite(entry.logprob) for entry in location.expected_logprobs)
    got = tuple(finite(entry.logprob) for entry in location.actual_logprobs)
    divergence = Divergence(
        expectation.request.prompt,
        Stream(f"{location.request} alone", tuple(expectation.alone.tokens[:end]), wanted),
        Stream(f"{location.request} in the scenario", tuple(tokens), got, rounds),
        violation.finding.subject,
        location.index,
        finite(location.margin),
        location.margin_is_lower_bound,
        capabilities.tolerance,
        location.round_start,
        location.clean_draft,
    )
    return replace(violation.finding, picture=Picture(divergence=divergence))
