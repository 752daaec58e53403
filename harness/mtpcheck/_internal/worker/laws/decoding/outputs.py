"""Holds a request's tokens, end and logprobs against those that it has alone."""

from collections.abc import Sequence

import numpy as np

from mtpcheck._internal.results.outputs import Logprob, Output
from mtpcheck._internal.scenarios.capabilities import EXACT_TOLERANCE
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.generation import DecodingDriver
from mtpcheck._internal.worker.laws.decoding.breach import BreachError, Spot
from mtpcheck._internal.worker.laws.decoding.expected import Expected, proper_end


def check_tokens(name: str, output: Output, expected: Expected, driver: DecodingDriver) -> bool:
    """Whether the tokens are those of the run alone. They may part only at a near tie."""
    alone = expected.alone
    for at, (token, wanted) in enumerate(zip(output.tokens, alone.tokens, strict=False)):
        if token == wanted:
            continue
        if driver.capabilities.tolerance > EXACT_TOLERANCE and adjusts(expected.params):
            return False  # logprobs come before bias and penalties, so they cannot show this tie
        if at < len(alone.logprobs) and not expected.params.temperature:
            lead, _ = alone.logprobs[at].margin_over(token)
            if alone.logprobs[at].top_tokens and abs(lead) < driver.capabilities.tolerance:
                return False
        message = f"Request {name}'s 'token_ids' differ at index {at} from those it gets alone."
        span = slice(max(at - 4, 0), at + 1)
        spot = Spot(name, at)
        if at < len(alone.logprobs) and not (
            expected.params.temperature or adjusts(expected.params)
        ):
            spot = Spot(name, at, *alone.logprobs[at].margin_over(token))
        raise BreachError(
            "wrong-token", "token_ids", message, alone.tokens[span], output.tokens[span], spot
        )
    return True


def adjusts(params: Params) -> bool:
    penalties = (params.presence_penalty, params.frequency_penalty, params.repetition_penalty - 1)
    return bool(any(penalties) or params.logit_bias or params.min_tokens)


def check_end(
    name: str, output: Output, expected: Expected, eos: Sequence[int], aborted: bool
) -> None:
    length, reason = proper_end(output.tokens, expected, eos)
    if aborted and len(output.tokens) < length:
        length, reason = len(output.tokens), "abort"
    spot = Spot(name, min(length, len(output.tokens)))
    if len(output.tokens) != length:
        message = f"Request {name}'s 'token_ids' do not end where its {reason} is."
        got = f"length {len(output.tokens)}: {output.tokens}"
        raise BreachError("wrong-end", "token_ids", message, f"length {length}", got, spot)
    # A stop on the very last token that the length allows is rightly called either.
    # And an abort may come between the last token and the engine's word of the end.
    reasons = [reason, *["length"] * (length == expected.limit), *["abort"] * aborted]
    if output.finish_reason not in reasons:
        message = f"Request {name} has the wrong 'finish_reason'."
        raise BreachError("wrong-end", "finish_reason", message, reason, output.finish_reason, spot)
    params = expected.params
    if early := {*params.stop_token_ids, *eos} & set(output.tokens[: params.min_tokens]):
        message = f"Request {name}'s 'token_ids' have a stop token within min_tokens."
        spot = Spot(name, min(map(output.tokens.index, early)))
        raise BreachError(
            "wrong-end", "token_ids", message, f"none of {early}", output.tokens, spot
        )


def check_logprobs(
    name: str,
    field: str,
    entries: Sequence[Logprob],
    wanted: Sequence[Logprob],
    top: int,
    tolerance: float,
) -> None:
    """`wanted` has an entry for each token, with at least `top` of the likeliest tokens."""

    def breach(what: str, expected: object, got: object, gap: float | None = None) -> BreachError:
        message = f"Request {name}'s '{field}' {what}."
        spot = Spot(name, at, gap, logprobs=(wanted, entries))
        return BreachError("wrong-logprob", field, message, expected, got, spot)

    at = min(len(entries), len(wanted))
    if len(entries) != len(wanted):
        raise breach("do not have one entry for each token", len(wanted), len(entries))
    for at, (entry, other) in enumerate(zip(entries, wanted, strict=True)):
        values = np.array([entry.logprob, *entry.top_logprobs])
        right = np.array([other.logprob, *other.top_logprobs[:top]])
        if values.shape != right.shape or not np.abs(values - right).max() < tolerance:
            gap = np.abs(values - right).max() if values.shape == right.shape else None
            raise breach(f"have other values at index {at}", right, values, gap)
        if (np.abs(np.diff(other.top_logprobs)) < tolerance).any():
            continue  # tokens that tie may come in either order
        tokens = [entry.token, *entry.top_tokens]
        if tokens != [other.token, *other.top_tokens[:top]]:
            raise breach(
                f"name other tokens at index {at}", [other.token, *other.top_tokens[:top]], tokens
            )
        if other.token in other.top_tokens[:-1]:
            rank = other.top_tokens.index(other.token) + 1
            if entry.rank != rank:
                raise breach(f"have the wrong rank at index {at}", rank, entry.rank)
