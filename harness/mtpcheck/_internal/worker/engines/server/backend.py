"""Presents a running server as an engine that takes whole requests.

A server's settings are fixed, and it shows no steps. What it can do is found out by asking: its
list of models gives its dialect, and a few requests show its precision and whether it sends the
drafter's logprobs.
"""

import pkgutil
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace
from typing import NamedTuple

from mtpcheck._internal.results.model import Note
from mtpcheck._internal.results.outputs import Output, RequestStep
from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.tokenizer import load_tokenizer
from mtpcheck._internal.worker.engines.black_box import (
    FEATURES_NEEDING_STEPS,
    BlackBoxDriver,
    BlackBoxSession,
    WholeRequest,
    unsupported_params,
)
from mtpcheck._internal.worker.engines.dialect import Dialect, DraftCounts
from mtpcheck._internal.worker.engines.generation import DecodingDriver, EngineSession
from mtpcheck._internal.worker.engines.protocol import Backend, Options, UnsupportedError
from mtpcheck._internal.worker.engines.registry import ENGINES
from mtpcheck._internal.worker.engines.server.address import key_variable
from mtpcheck._internal.worker.engines.server.client import Client
from mtpcheck._internal.worker.engines.server.replies import read_draft_counters, read_output
from mtpcheck._internal.worker.engines.server.tolerance import choose_tolerance
from mtpcheck._internal.worker.trace import TRACE

_SMALLEST_VOCABULARY = 100  # Every model has the ids below this.
_COUNTED_DRAFT = (
    "a draft that the server counts (start it with speculation and its metrics, name its counters "
    "with drafted_counter= and accepted_counter=, or do without by assume_speculation=true)"
)


class ServerBackend(Backend):
    device = "its own device"

    def __init__(self, options: Options) -> None:
        self._server = server = _Server(options)
        self.runner = f"{server.dialect.name} API, model {server.client.quote(server.model)}"

    def decoding(self) -> DecodingDriver:
        return _Driver(self._server)


def known_dialects() -> list[Dialect]:
    """Load the dialect of every engine that has one."""
    names = filter(None, (spec.server_dialect for spec in ENGINES.values()))
    return [pkgutil.resolve_name(name)() for name in names]


class _Server:
    """A server that has answered, with its model and dialect."""

    def __init__(self, options: Options) -> None:
        assert options.url is not None
        self.settings = settings = options.engine_args
        self._concurrency = settings.get("concurrency", 8)
        self.client = Client(
            options.url,
            timeout=settings.get("timeout", 50),
            retries=settings.get("retries", 3),
            connections=self._concurrency,
            key_variable=key_variable(settings),
        )
        self.model, owner = self._choose_model(settings.get("name"))
        self._dialects = known_dialects()
        self.dialect = next((d for d in self._dialects if d.name == owner), Dialect())
        if "drafted_counter" in settings:
            named = Dialect()
            named.drafted_counter = settings["drafted_counter"]
            named.accepted_counter = settings["accepted_counter"]
            self._dialects.append(named)
        self.vocabulary = _read_vocabulary(options.model)
        self.unsupported = self._find_unsupported()

    def complete(self, requests: Sequence[WholeRequest]) -> list[Output]:
        """Send the requests concurrently.

        Every second one is streamed, unless the user's `stream` setting says all or none.
        """
        streamed = [bool(self.settings.get("stream", n % 2)) for n in range(len(requests))]
        with ThreadPoolExecutor(self._concurrency) as threads:
            return list(threads.map(self._complete_one, requests, streamed))

    def draft_counts(self) -> DraftCounts:
        return read_draft_counters(self.client.metrics(), self._dialects)

    def _complete_one(self, request: WholeRequest, stream: bool) -> Output:
        prompt, max_tokens, params = request
        if self.dialect.token_ids_field is None:  # The tokens must be read from the logprobs.
            params = replace(params, logprobs=params.logprobs or 0)
        body = self.dialect.request_body(prompt, max_tokens, params)
        body = {name: value for name, value in body.items() if value is not None}
        chunks = self.client.complete(body | {"model": self.model, "stream": stream})
        output = read_output(chunks, params, self.vocabulary.ids_by_text, self._dialects)
        output = self.dialect.normalize_output(output, max_tokens, params)
        return output if request.params.logprobs is not None else replace(output, logprobs=[])

    def _choose_model(self, wanted: object) -> tuple[str, str]:
        """Return the name of the model to use, and its `owned_by` in lower case."""
        listed = self.client.get("/models").get("data")
        models = [m for m in listed if isinstance(m, dict)] if isinstance(listed, list) else []
        owners = {str(model.get("id")): str(model.get("owned_by")).lower() for model in models}
        if not owners:
            raise UnsupportedError("the server lists no model under /v1/models")
        name = str(wanted or next(iter(owners), ""))
        if name not in owners or (len(owners) > 1 and not wanted):
            raise UnsupportedError(
                f"the server has the models [{self.client.quote(', '.join(owners))}]; "
                "choose one with name=MODEL"
            )
        return name, owners[name]

    def _find_unsupported(self) -> dict[str, str]:
        """The order of these features is part of a key in users' example databases."""
        reason = "a server's settings and steps are its own"
        unsupported = dict.fromkeys(FEATURES_NEEDING_STEPS, reason)
        all_params = [field.name for field in fields(Params)]
        missing = unsupported_params(all_params, self.dialect.accepted_params)
        unsupported |= dict.fromkeys(missing, f"not in the {self.dialect.name} API")
        if "draft_logprobs" not in missing and not self._sends_draft_logprobs():
            unsupported["draft_logprobs"] = "the server was started without them"
        return unsupported

    def _sends_draft_logprobs(self) -> bool:
        probes = [WholeRequest(range(3, 5 + n), 8, Params(draft_logprobs=1)) for n in range(2)]
        return any(output.draft_logprobs for output in self.complete(probes))


class _Driver(BlackBoxDriver):
    def __init__(self, server: _Server) -> None:
        self._server = server
        lossy = server.dialect.lossy
        if "lossy" in server.settings:
            lossy = "the server was declared lossy" if server.settings["lossy"] else None
        tolerance = choose_tolerance(server.settings, server.complete)
        if tolerance.doubt:
            TRACE.doubts.add(tolerance.doubt)
        self.tolerance_source = tolerance.source
        if server.settings.get("assume_speculation"):
            self.notes = [Note("assumed", "that the server speculates, by assume_speculation=true")]
        else:
            self.counted_draft = _COUNTED_DRAFT
        self.capabilities = DecodingCapabilities(
            vocab_size=server.vocabulary.size,
            tolerance=tolerance.value,
            pinned={"drafts": 0},  # A client can neither switch speculation nor see a draft.
            unsupported=server.unsupported,
            black_box=True,
            always_speculates=True,
            stops_drafting_near_limit=server.dialect.stops_drafting_near_limit,
            cannot_ignore_eos=server.dialect.cannot_ignore_eos,
            lossy=lossy,
            effort=2.0,  # With the settings left out, many planned scenarios are identical.
        )

    def start(self, settings: Settings, longest: int) -> EngineSession:
        return _Session(self._server)


class _Session(BlackBoxSession):
    def __init__(self, server: _Server) -> None:
        super().__init__()
        self._server = server

    def _complete(
        self, requests: Mapping[str, WholeRequest]
    ) -> tuple[list[Output], list[RequestStep]]:
        before = self._server.draft_counts()
        outputs = self._server.complete(list(requests.values()))
        if not any(output.drafted for output in outputs):
            # The counters cover the whole server, so the first request gets the counts of all.
            after = self._server.draft_counts()
            outputs[0] = replace(
                outputs[0],
                drafted=max(after.drafted - before.drafted, 0),
                accepted=max(after.accepted - before.accepted, 0),
            )
        return outputs, []

    def effective_features(self) -> dict[str, int]:
        return {"drafts": 0}


class _Vocabulary(NamedTuple):
    #: A text that several tokens share is left out.
    ids_by_text: dict[str, int]
    size: int


def _read_vocabulary(model: str | None) -> _Vocabulary:
    if (tokenizer := load_tokenizer(model)) is None:
        return _Vocabulary({}, _SMALLEST_VOCABULARY)
    size = tokenizer.get_vocab_size()
    texts = tokenizer.decode_batch([[token] for token in range(size)], skip_special_tokens=False)
    counts = Counter(texts)
    return _Vocabulary({text: token for token, text in enumerate(texts) if counts[text] == 1}, size)
