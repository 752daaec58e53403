"""Compares a request's tokens, end and logprobs with those that it gets alone."""

from collections.abc import Sequence

import numpy as np

from mtpcheck._internal.results.outputs import Logprob, Output
from mtpcheck._internal.scenarios.capabilities import EXACT_TOLERANCE, DecodingCapabilities
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.laws.decoding.expected import ExpectedOutput, expected_end
from mtpcheck._internal.worker.laws.decoding.violation import OutputLocation, ViolationError


def check_tokens(
    name: str, output: Output, expected: ExpectedOutput, capabilities: DecodingCapabilities
) -> bool:
    """Check that the output's tokens are those that the request gets alone.

    Return False if they diverge where rounding may have decided a near tie. That is not a bug, but
    the rest of the two outputs cannot be compared. Any other difference is a violation.
    """
    alone, params, tolerance = expected.alone, expected.params, capabilities.tolerance
    for index, (token, wanted) in enumerate(zip(output.tokens, alone.tokens, strict=False)):
        if token == wanted:
            continue
        if tolerance > EXACT_TOLERANCE and adjusts_logits(params):
            # Logprobs are taken before the bias and the penalties, so they cannot rule out a tie.
            return False
        location = OutputLocation(name, index)
        if index < len(alone.logprobs) and not params.temperature:
            margin, is_lower_bound = alone.logprobs[index].margin_over(token)
            if alone.logprobs[index].top_tokens and abs(margin) < tolerance:
                return False
            if not adjusts_logits(params):
                location = OutputLocation(name, index, margin, is_lower_bound)
        message = f"Request {name}'s 'token_ids' differ at index {index} from those it gets alone."
        span = slice(max(index - 4, 0), index + 1)
        raise ViolationError(
            "wrong-token", "token_ids", message, alone.tokens[span], output.tokens[span], location
        )
    return True


def adjusts_logits(params: Params) -> bool:
    """Say whether a penalty, a logit bias or `min_tokens` changes the logits before sampling."""
    penalties = (params.presence_penalty, params.frequency_penalty, params.repetition_penalty - 1)
    return bool(any(penalties) or params.logit_bias or params.min_tokens)


def check_end(
    name: str, output: Output, expected: ExpectedOutput, eos: Sequence[int], aborted: bool
) -> None:
    """Check that the output ends at the right token, with the right finish reason."""
    length, reason = expected_end(output.tokens, expected, eos)
    if aborted and len(output.tokens) < length:
        length, reason = len(output.tokens), "abort"
    location = OutputLocation(name, min(length, len(output.tokens)))
    if len(output.tokens) != length:
        message = f"Request {name}'s 'token_ids' do not end where its {reason} is."
        got = f"length {len(output.tokens)}: {output.tokens}"
        raise ViolationError("wrong-end", "token_ids", message, f"length {length}", got, location)
    reasons = [reason]
    if length == expected.limit:  # A stop on the last allowed token may be reported either way.
        reasons.append("length")
    if aborted:  # The abort may come after the last token, but before the engine reports the end.
        reasons.append("abort")
    if output.finish_reason not in reasons:
        message = f"Request {name} has the wrong 'finish_reason'."
        raise ViolationError(
            "wrong-end", "finish_reason", message, reason, output.finish_reason, location
        )
    params = expected.params
    if early_stops := {*params.stop_token_ids, *eos} & set(output.tokens[: params.min_tokens]):
        message = f"Request {name}'s 'token_ids' have a stop token within min_tokens."
        location = OutputLocation(name, min(map(output.tokens.index, early_stops)))
        raise ViolationError(
            "wrong-end", "token_ids", message, f"none of {early_stops}", output.tokens, location
        )


def check_logprobs(
    name: str,
    field: str,
    entries: Sequence[Logprob],
    wanted: Sequence[Logprob],
    top: int,
    tolerance: float,
) -> None:
    """Check the values, tokens and ranks of the logprobs in `entries`.

    `wanted` has an entry for each token, with at least `top` of the likeliest tokens.
    """

    def violation(
        problem: str, expected: object, got: object, gap: float | None = None
    ) -> ViolationError:
        message = f"Request {name}'s '{field}' {problem}."
        location = OutputLocation(
            name, index, gap, expected_logprobs=wanted, actual_logprobs=entries
        )
        return ViolationError("wrong-logprob", field, message, expected, got, location)

    index = min(len(entries), len(wanted))
    if len(entries) != len(wanted):
        raise violation("do not have one entry for each token", len(wanted), len(entries))
    for index, (entry, expected_entry) in enumerate(zip(entries, wanted, strict=True)):
        values = np.array([entry.logprob, *entry.top_logprobs])
        expected_values = np.array([expected_entry.logprob, *expected_entry.top_logprobs[:top]])
        if (
            values.shape != expected_values.shape
            or not np.abs(values - expected_values).max() < tolerance
        ):
            gap = (
                np.abs(values - expected_values).max()
                if values.shape == expected_values.shape
                else None
            )
            raise violation(f"have other values at index {index}", expected_values, values, gap)
        if (np.abs(np.diff(expected_entry.top_logprobs)) < tolerance).any():
            continue  # Tokens that tie may come in either order.
        tokens = [entry.token, *entry.top_tokens]
        expected_tokens = [expected_entry.token, *expected_entry.top_tokens[:top]]
        if tokens != expected_tokens:
            raise violation(f"name other tokens at index {index}", expected_tokens, tokens)
        if expected_entry.token in expected_entry.top_tokens[:-1]:
            rank = expected_entry.top_tokens.index(expected_entry.token) + 1
            if entry.rank != rank:
                raise violation(f"have the wrong rank at index {index}", rank, entry.rank)
