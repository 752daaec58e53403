"""A request's output beside the one that it has alone."""

from collections.abc import Mapping
from dataclasses import replace

from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.results.outputs import rounds_of
from mtpcheck._internal.results.pictures import Divergence, Picture, Round, Stream, finite
from mtpcheck._internal.worker.engines.generation import DecodingDriver
from mtpcheck._internal.worker.laws.decoding.breach import BreachError
from mtpcheck._internal.worker.laws.decoding.expected import Expected, proper_end
from mtpcheck._internal.worker.laws.decoding.serve import Served


def pictured(
    breach: BreachError, served: Served, expected: Mapping[str, Expected], driver: DecodingDriver
) -> Finding:
    """The finding of a breach, with both streams if it is about one request's output."""
    if (spot := breach.spot) is None:
        return breach.finding
    own, tokens = expected[spot.request], served.outputs[spot.request].tokens
    end = proper_end(own.alone.tokens, own, driver.capabilities.eos_token_ids)[0]
    rounds = rounds_of(
        t for step in served.steps for t in step.request_steps if t.request == spot.request
    )
    if spot.drafts and spot.round is not None and all(r.start != spot.round for r in rounds):
        rounds += (Round(spot.round, tuple(spot.drafts), 0),)  # the request ended before its turn
    wanted, got = (tuple(finite(entry.logprob) for entry in side) for side in spot.logprobs)
    divergence = Divergence(
        own.request.prompt,
        Stream(f"{spot.request} alone", tuple(own.alone.tokens[:end]), wanted),
        Stream(f"{spot.request} in the scenario", tuple(tokens), got, rounds),
        breach.finding.subject,
        spot.at,
        finite(spot.margin),
        spot.margin_is_least,
        driver.capabilities.tolerance,
        spot.round,
        spot.clean_draft,
    )
    return replace(breach.finding, picture=Picture(divergence=divergence))
