"""Reads a server's completions and its Prometheus counters.

The functions here look for the fields and counters of every known dialect, whichever dialect the
request was written in. A proxy may hide a server's make, and still pass its extensions on.
"""

import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mtpcheck._internal.results.outputs import Logprob, Output
from mtpcheck._internal.results.top_logprobs import UNKNOWN_RANK
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.dialect import Dialect, DraftCounts
from mtpcheck._internal.worker.engines.protocol import UnsupportedError

_TOKEN_ID = re.compile(r"token_id:(\d+)")
_COUNTER_VALUE = re.compile(r"\d{1,18}(\.\d*)?(e\+?\d\d?)?")


def read_output(
    chunks: Sequence[Any],
    params: Params,
    ids_by_text: Mapping[str, int],
    dialects: Sequence[Dialect],
) -> Output:
    """Join the chunks of one reply into an output.

    `ids_by_text` maps a token's text to its id. It is empty if the tokenizer is not known.
    """
    token_fields = [dialect.token_ids_field for dialect in dialects]
    draft_fields = [dialect.draft_logprobs_field for dialect in dialects]
    try:
        choices = [chunk["choices"][0] for chunk in chunks if chunk["choices"]]
        tokens = [int(token) for part in _values_of(choices, token_fields) for token in part]
        logprobs = _read_logprobs(
            _values_of(choices, ["logprobs"]), tokens, params.logprobs, ids_by_text
        )
        tokens = tokens or [entry.token for entry in logprobs]
        draft_logprobs = _read_logprobs(
            _values_of(choices, draft_fields), [], params.draft_logprobs, ids_by_text
        )
        reported = (dialect.draft_counts(choices) for dialect in dialects)
        counts = next(filter(None, reported), DraftCounts())
        reasons = _values_of(choices, ["finish_reason"])
    except (AttributeError, KeyError, IndexError, OverflowError, TypeError, ValueError) as error:
        problem = f"the server's reply is not a completion ({type(error).__name__})"
        raise UnsupportedError(problem) from None
    if min(tokens, default=0) < 0 or (not tokens and _values_of(choices, ["text"])):
        raise UnsupportedError(
            "the server gives no token ids, and no tokenizer tells them from its text; "
            "give --model the folder or name of its model"
        )
    reason = reasons[-1] if reasons else None
    if reason not in ("stop", "length", "abort", None):
        reason = "another reason"
    if params.logprobs is None:
        logprobs = []
    return Output(tokens, reason, logprobs, draft_logprobs, counts.drafted, counts.accepted)


def read_draft_counters(metrics: str, dialects: Sequence[Dialect]) -> DraftCounts:
    """Read the whole server's draft counts so far from its Prometheus text."""
    return DraftCounts(
        drafted=_total(metrics, (dialect.drafted_counter for dialect in dialects)),
        accepted=_total(metrics, (dialect.accepted_counter for dialect in dialects)),
    )


def _total(metrics: str, counters: Iterable[str | None]) -> int:
    """Add up these counters, with any labels. A value that is no plain number is left out."""
    total = 0
    for counter in set(filter(None, counters)):
        for value in re.findall(rf"^{re.escape(counter)}(?:\{{.*\}})? (\S+)", metrics, re.M):
            if _COUNTER_VALUE.fullmatch(value):
                total += int(float(value))
    return total


def _values_of(choices: Sequence[Any], fields: Sequence[str | None]) -> list[Any]:
    """Collect from each choice the value of the first of these fields that is not empty."""
    values = []
    for choice in choices:
        candidates = (choice.get(field) for field in fields if field)
        if value := next(filter(None, candidates), None):
            values.append(value)
    return values


def _read_logprobs(
    parts: Sequence[Any], tokens: list[int], top_count: int | None, ids_by_text: Mapping[str, int]
) -> list[Logprob]:
    """Convert OpenAI's logprobs objects. `tokens` has the sampled ids, if the server sent them."""
    entries: list[Logprob] = []
    for part in parts:
        tops = part.get("top_logprobs") or [None] * len(part["tokens"])
        for text, logprob, top in zip(part["tokens"], part["token_logprobs"], tops, strict=True):
            token = _token_id(text, ids_by_text)
            if token < 0 and len(entries) < len(tokens):
                token = tokens[len(entries)]
            values = {key: float(value) for key, value in (top or {}).items()}
            shared = {key for key in values if _may_be_shared(key, ids_by_text)}
            by_id = {}
            for key, value in values.items():
                # Under a shared text, the server may have listed another token's value.
                is_own = key == text and (key not in shared or value == logprob)
                by_id[token if is_own else _token_id(key, ids_by_text)] = value
            if text in shared:
                by_id[token] = float(logprob)
            ranked = sorted(by_id, key=lambda candidate: -by_id[candidate])
            top_tokens = tuple(ranked[: top_count or 0])
            rank = UNKNOWN_RANK if shared else [*ranked, token].index(token) + 1
            top_logprobs = tuple(by_id[candidate] for candidate in top_tokens)
            entries.append(Logprob(token, float(logprob), rank, top_tokens, top_logprobs))
    return entries


def _may_be_shared(text: str, ids_by_text: Mapping[str, int]) -> bool:
    """Say whether several tokens may have this text, as the bytes of a longer character do.

    Top logprobs are keyed by text, so of such tokens only one is listed.
    """
    if _TOKEN_ID.fullmatch(text) or text in ids_by_text:
        return False
    return bool(ids_by_text) or not text or "\N{REPLACEMENT CHARACTER}" in text


def _token_id(text: str, ids_by_text: Mapping[str, int]) -> int:
    """Find a token's id. If only its text is known, return a negative hash of the text."""
    if found := _TOKEN_ID.fullmatch(text):
        return int(found[1])
    return ids_by_text.get(text, -2 - zlib.crc32(text.encode(errors="replace")))
