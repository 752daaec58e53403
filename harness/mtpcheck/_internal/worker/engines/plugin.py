"""A backend that is written against `mtpcheck.api`, behind the protocol that laws use."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from mtpcheck import api
from mtpcheck._internal.results.outputs import Logprob, Output, RequestStep
from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.scenarios.params import Params, changed
from mtpcheck._internal.worker.engines.black_box import NEEDS_STEPS, Asked, BlackBoxSession, lacking
from mtpcheck._internal.worker.engines.generation import DecodingDriver, EngineSession
from mtpcheck._internal.worker.engines.protocol import Backend, Options, UnsupportedError

_ALWAYS = ("prompt", "max_tokens", "logprobs")
#: Each has the name of a field of `Params`.
_OPTIONAL = tuple(field.name for field in fields(api.Request) if field.name not in _ALWAYS)
_HIDDEN = (
    *(name for name in NEEDS_STEPS if name not in ("drafts", "chunk")),
    *(field.name for field in fields(Params) if field.name not in (*_ALWAYS, *_OPTIONAL)),
)


class PluginBackend(Backend):
    def __init__(self, options: Options, theirs: Any = None) -> None:
        if not (isinstance(theirs, type) and issubclass(theirs, api.Backend)):
            raise UnsupportedError(f"{theirs!r} is not a subclass of mtpcheck.api.Backend")
        self.device, self.runner = options.device or "cpu", theirs.__name__
        given = api.Options(
            model=options.model, device=self.device, engine_args=options.engine_args
        )
        self._theirs = backend = theirs(given)
        self.version = backend.version and str(backend.version)
        self.speculative_code = backend.speculative_code
        size = getattr(backend, "vocab_size", None)
        if not isinstance(size, int) or size < 8:
            raise UnsupportedError(f"{self.runner}.vocab_size is {size!r}, and not 8 or more")
        if unknown := set(backend.supports) - set(_OPTIONAL):
            raise UnsupportedError(
                f"{self.runner}.supports has {', '.join(sorted(unknown))}; "
                f"this mtpcheck knows {', '.join(_OPTIONAL)}"
            )
        if "stop_sequences" in backend.supports and "stop_token_ids" not in backend.supports:
            raise UnsupportedError(
                f"{self.runner}.supports needs stop_token_ids for stop_sequences"
            )

    def decoding(self) -> DecodingDriver:
        return WholeRequests(self._theirs)


class WholeRequests(DecodingDriver):
    """All requests arrive at once, and one step serves them to their end."""

    def __init__(self, backend: api.Backend) -> None:
        self._backend = backend
        lacks = lacking(_OPTIONAL, backend.supports)
        unsupported = dict.fromkeys(_HIDDEN, "the backend takes whole greedy requests")
        unsupported |= dict.fromkeys(lacks, "not in the backend's `supports`")
        self.capabilities = DecodingCapabilities(
            vocab_size=backend.vocab_size,
            tolerance=backend.tolerance,
            unsupported=unsupported,
            black_box=True,
        )

    def start(self, settings: Settings, longest: int) -> EngineSession:
        return _Session(self._backend, settings.drafts)


class _Session(BlackBoxSession):
    def __init__(self, backend: api.Backend, drafts: int) -> None:
        super().__init__()
        self._backend, self._drafts = backend, drafts

    def _complete(self, asked: Mapping[str, Asked]) -> tuple[list[Output], list[RequestStep]]:
        requests = [self._request(*one) for one in asked.values()]
        done = self._backend.generate(list(requests), self._drafts)
        if len(done) != len(requests) or not all(isinstance(c, api.Completion) for c in done):
            raise UnsupportedError("generate() did not return one Completion for each request")
        outputs, request_steps = [], []
        for name, request, completion in zip(asked, requests, done, strict=True):
            own = _request_steps(name, completion)
            tokens = [int(token) for token in completion.tokens]
            outputs.append(
                Output(
                    tokens,
                    completion.finish_reason,
                    _logprobs(request, tokens, completion.logprobs),
                    drafted=sum(len(request_step.verified) for request_step in own),
                    accepted=sum(request_step.accepted for request_step in own),
                )
            )
            request_steps += own
        return outputs, request_steps

    def _request(self, prompt: Sequence[int], max_tokens: int, params: Params) -> api.Request:
        chosen = changed(params)
        if refused := chosen.keys() - {"logprobs", *self._backend.supports}:
            raise UnsupportedError(f"the backend does not support {', '.join(sorted(refused))}")
        if params.logit_bias:
            chosen["logit_bias"] = {bias.token: bias.amount for bias in params.logit_bias}
        return api.Request(prompt=tuple(prompt), max_tokens=max_tokens, **chosen)

    def effective_features(self) -> dict[str, int]:
        return {"drafts": self._drafts * any(output.drafted for output in self._outputs.values())}


def _request_steps(name: str, completion: api.Completion) -> list[RequestStep]:
    request_steps, done = [], 0
    for one in completion.rounds:
        accepted = int(one.accepted)
        new = [int(token) for token in completion.tokens[done : done + accepted + 1]]
        request_steps.append(
            RequestStep(name, [int(draft) for draft in one.drafts], accepted, new, [])
        )
        done += len(new)
    return request_steps


def _logprobs(
    request: api.Request, tokens: list[int], rows: Sequence[Mapping[int, float]]
) -> list[Logprob]:
    if request.logprobs is None:
        return []
    if tokens and not rows:
        raise UnsupportedError("generate() returned no logprobs, and near ties need them")
    entries = []
    # Too many rows or too few, or one that lacks its token, are for the law to find.
    for token, row in zip([*tokens, *[-1] * len(rows)], rows, strict=False):
        values = {int(key): float(value) for key, value in row.items()}
        ranked = sorted(values, key=lambda key: -values[key])
        top = tuple(ranked[: request.logprobs])
        rank = [*ranked, token].index(token) + 1
        logprob = values.get(token, float("nan"))
        entries.append(Logprob(token, logprob, rank, top, tuple(values[key] for key in top)))
    return entries
