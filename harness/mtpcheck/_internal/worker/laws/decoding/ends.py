"""Says whether an output's last token ends its request."""

from collections.abc import Sequence

from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.text_params import TextParams


def reason_to_end(tokens: Sequence[int], params: Params, eos: Sequence[int]) -> str | None:
    """Return the finish reason that the last token gives, whatever the request's length limit."""
    if len(tokens) > params.min_tokens:
        stop_tokens = {*params.stop_token_ids, *(() if params.ignore_eos else eos)}
        sequences = (tuple(tokens[-len(stop) :]) == stop for stop in params.stop_sequences)
        if tokens[-1] in stop_tokens or any(sequences):
            return "stop"
    if not isinstance(params, TextParams):
        return None
    if stop_string_in(tokens, params):
        return "stop"
    limit = params.repetition_limit
    if limit and len(tokens) >= params.min_tokens and list(tokens[-limit:]) == [tokens[-1]] * limit:
        return "repetition"
    return None


def stop_string_in(tokens: Sequence[int], params: TextParams) -> range | None:
    """Return the place in the text of the stop string that ends first, after `min_tokens`."""
    text = params.vocabulary.decode(tokens)
    exempt = len(params.vocabulary.decode(tokens[: params.min_tokens]))
    found = [
        range(start, start + len(string))
        for string in params.stop_strings
        if (start := text.find(string, max(exempt + 1 - len(string), 0))) >= 0
    ]
    return min(found, key=lambda place: place.stop, default=None)
