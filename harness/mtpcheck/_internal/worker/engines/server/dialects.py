"""A request and its reply in OpenAI's completions API, with vLLM's and FastDeploy's additions."""

import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mtpcheck._internal.results.outputs import Logprob, Output
from mtpcheck._internal.scenarios.params import Params, changed
from mtpcheck._internal.worker.engines.fastdeploy.conventions import drawing
from mtpcheck._internal.worker.engines.protocol import UnsupportedError

_COMMON = ("temperature", "top_p", "seed", "presence_penalty", "frequency_penalty", "logprobs")
_ENGINES = (*_COMMON, "top_k", "repetition_penalty", "stop_token_ids")
#: The fields of `Params` that each takes. With speculation, neither engine takes a logit bias.
#: FastDeploy's min_tokens bars only the model's end token, and not a request's stop tokens.
TAKES = {
    "vllm": (*_ENGINES, "min_tokens"),
    "fastdeploy": (*_ENGINES, "min_p", "draft_logprobs"),
    "openai": (*_COMMON, "logit_bias"),
}
_COUNTER = re.compile(
    r"^(?:vllm|fastdeploy):spec_decode_num_(draft|accepted)_tokens_total(?:\{.*\})? (\S+)", re.M
)


def request_body(
    dialect: str, prompt: Sequence[int], max_tokens: int, params: Params
) -> dict[str, Any]:
    """Every sampling parameter is spelled out, as a server's defaults come from its model."""
    if lacking := changed(params).keys() - {*TAKES[dialect], "ignore_eos"}:
        raise UnsupportedError(f"the server does not take {', '.join(sorted(lacking))}")
    body = {name: getattr(params, name) for name in TAKES[dialect]}
    body |= {"prompt": list(prompt), "max_tokens": max_tokens}
    if bias := body.pop("logit_bias", None):
        body["logit_bias"] = {str(entry.token): entry.amount for entry in bias}
    if dialect == "vllm":
        body |= {"return_token_ids": True, "return_tokens_as_token_ids": True, "ignore_eos": True}
    elif dialect == "fastdeploy":
        body |= {"return_token_ids": True, "prompt_token_ids": list(prompt)}
        body["include_draft_logprobs"] = body.pop("draft_logprobs") is not None
        body |= drawing(params) | {"max_tokens": max_tokens + 1}  # see less_end_token
        body["min_tokens"] = 0  # by default the end token cannot come first
        if body["include_draft_logprobs"]:
            body["logprobs"] = max(params.logprobs or 0, params.draft_logprobs or 0)
    return {name: value for name, value in body.items() if value is not None}


def read_output(pieces: Sequence[Any], params: Params, ids: Mapping[str, int]) -> Output:
    """`ids` has the token for each text that only one token has, if the tokenizer is known."""
    try:
        choices = [piece["choices"][0] for piece in pieces if piece["choices"]]
        tokens = [
            int(token)
            for choice in choices
            for token in choice.get("token_ids") or choice.get("completion_token_ids") or ()
        ]
        own = _logprobs(choices, "logprobs", tokens, params.logprobs, ids)
        tokens = tokens or [entry.token for entry in own]
        drafts = _logprobs(choices, "draft_logprobs", [], params.draft_logprobs, ids)
        counts: Any = next((m for c in reversed(choices) if (m := c.get("speculate_metrics"))), {})
        accepted, rejected = (int(counts.get(f"{n}_tokens", 0)) for n in ("accepted", "rejected"))
        reason = next((r for c in reversed(choices) if (r := c.get("finish_reason"))), None)
    except (AttributeError, KeyError, IndexError, OverflowError, TypeError, ValueError) as error:
        problem = f"the server's reply is not a completion ({type(error).__name__})"
        raise UnsupportedError(problem) from None
    if min(tokens, default=0) < 0 or (not tokens and any(c.get("text") for c in choices)):
        raise UnsupportedError(
            "the server gives no token ids, and no tokenizer tells them from its text; "
            "give --model the folder or name of its model"
        )
    reason = reason if reason in ("stop", "length", "abort", None) else "another reason"
    own = own if params.logprobs is not None else []
    return Output(tokens, reason, own, drafts, accepted + rejected, accepted)


def less_end_token(output: Output, max_tokens: int, params: Params) -> Output:
    """FastDeploy ends every output with an end token. One that the model chose is kept; one that
    follows a stop token, or takes the place of the last token that the limit allows, is not."""
    stopped = not set(output.tokens[-2:-1]).isdisjoint(params.stop_token_ids)
    if not stopped and len(output.tokens) != max_tokens + 1:
        return output
    end, reason = len(output.tokens) - 1, output.finish_reason
    return replace(
        output,
        tokens=output.tokens[:end],
        finish_reason="stop" if stopped and reason == "length" else reason,
        logprobs=output.logprobs[:-1],
        draft_logprobs=output.draft_logprobs[:end],
    )


def acceptance(metrics: str) -> tuple[int, int]:
    """The drafted and accepted tokens so far, from a server's Prometheus text."""
    totals = {"draft": 0, "accepted": 0}
    for name, value in _COUNTER.findall(metrics):
        if re.fullmatch(r"\d{1,18}(\.\d*)?(e\+?\d\d?)?", value):
            totals[name] += int(float(value))
    return totals["draft"], totals["accepted"]


def _logprobs(
    choices: Sequence[Any], field: str, tokens: list[int], top: int | None, ids: Mapping[str, int]
) -> list[Logprob]:
    entries: list[Logprob] = []
    for part in filter(None, (choice.get(field) for choice in choices)):
        tops = part.get("top_logprobs") or [None] * len(part["tokens"])
        for text, value, others in zip(part["tokens"], part["token_logprobs"], tops, strict=True):
            token = _token(text, ids)
            if token < 0 and len(entries) < len(tokens):
                token = tokens[len(entries)]
            named = {token if t == text else _token(t, ids): v for t, v in (others or {}).items()}
            ranked = sorted(named, key=lambda each: -named[each])
            best = tuple(ranked[: top or 0])
            rank = [*ranked, token].index(token) + 1
            values = tuple(float(named[each]) for each in best)
            entries.append(Logprob(token, float(value), rank, best, values))
    return entries


def _token(text: str, ids: Mapping[str, int]) -> int:
    """A token that is known only by its text gets a negative number made from that."""
    if found := re.fullmatch(r"token_id:(\d+)", text):
        return int(found[1])
    return ids.get(text, -2 - zlib.crc32(text.encode(errors="replace")))
