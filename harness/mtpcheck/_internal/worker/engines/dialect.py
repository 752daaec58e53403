"""Describes one make of server: what it adds to OpenAI's completions API, and how it behaves.

`Dialect` itself is the plain API. An engine whose server has extensions subclasses it in the
engine's own folder, and names the subclass in its `EngineSpec`. A dialect is loaded where the
engine need not be installed, so it must not import the engine.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from mtpcheck._internal.results.outputs import Output
from mtpcheck._internal.scenarios.params import Params, changed
from mtpcheck._internal.worker.engines.protocol import UnsupportedError

#: The fields of `Params` that every server accepts.
COMMON_PARAMS = (
    "temperature", "top_p", "seed", "presence_penalty", "frequency_penalty", "logprobs",
)  # fmt: skip


class DraftCounts(NamedTuple):
    """How many tokens a server has drafted, and how many of those it has accepted."""

    drafted: int = 0
    accepted: int = 0


class Dialect:
    """OpenAI's completions API with no extensions. A server of unknown make is spoken to in it."""

    #: The `owned_by` of the server's models, in lower case.
    name = "openai"
    #: The fields of `Params` that a request can have.
    accepted_params: tuple[str, ...] = (*COMMON_PARAMS, "logit_bias")

    #: The field of a reply's choice that has the token ids. Without one, the tokens can be read
    #: only from the logprobs.
    token_ids_field: str | None = None
    #: The field of a reply's choice that has the drafter's logprobs.
    draft_logprobs_field: str | None = None
    #: The Prometheus counters of drafted and of accepted tokens.
    drafted_counter: str | None = None
    accepted_counter: str | None = None

    # These mean what they do in `DecodingCapabilities`. The user's settings can override `lossy`.
    lossy: str | None = None
    stops_drafting_near_limit = False
    cannot_ignore_eos = True

    def request_body(
        self, prompt: Sequence[int], max_tokens: int, params: Params
    ) -> dict[str, Any]:
        """Write a request for `/completions`. A field whose value is None is not sent.

        Every sampling parameter is spelled out, because a server takes its defaults from its model.
        """
        if refused := changed(params).keys() - {*self.accepted_params, "ignore_eos"}:
            raise UnsupportedError(f"the server does not take {', '.join(sorted(refused))}")
        body = {name: getattr(params, name) for name in self.accepted_params}
        body |= {"prompt": list(prompt), "max_tokens": max_tokens}
        if bias := body.pop("logit_bias", None):
            body["logit_bias"] = {str(entry.token): entry.amount for entry in bias}
        return body

    def normalize_output(self, output: Output, max_tokens: int, params: Params) -> Output:
        """Undo this server's own conventions, so that its output compares with other engines'."""
        return output

    def draft_counts(self, choices: Sequence[Any]) -> DraftCounts | None:
        """Read one request's draft counts from the choices of its reply, if they are there."""
        return None
