"""Adapts a third party's backend, written against `mtpcheck.api`, to the protocol that laws use.

Such a backend only takes whole greedy requests, so only the `decoding` law and `compare` run on it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields
from numbers import Real
from typing import Any

from mtpcheck import api
from mtpcheck._internal.results.outputs import Logprob, Output, RequestStep
from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.scenarios.params import Params, changed
from mtpcheck._internal.worker.engines.black_box import (
    FEATURES_NEEDING_STEPS,
    BlackBoxDriver,
    BlackBoxSession,
    WholeRequest,
    unsupported_params,
)
from mtpcheck._internal.worker.engines.generation import DecodingDriver, EngineSession
from mtpcheck._internal.worker.engines.protocol import Backend, Options, UnsupportedError

_REQUIRED_FIELDS = ("prompt", "max_tokens", "logprobs")
#: The fields of `api.Request` that a backend may support. Each is also a field of `Params`.
_OPTIONAL_FIELDS = tuple(
    field.name for field in fields(api.Request) if field.name not in _REQUIRED_FIELDS
)
#: The features that `mtpcheck.api` has no way to ask for.
_NEVER_SUPPORTED = (
    *(name for name in FEATURES_NEEDING_STEPS if name not in ("drafts", "chunk")),
    *(
        field.name
        for field in fields(Params)
        if field.name not in (*_REQUIRED_FIELDS, *_OPTIONAL_FIELDS)
    ),
)


class PluginBackend(Backend):
    """Constructs an `api.Backend`, and checks what that backend declares about itself."""

    def __init__(self, options: Options, backend_class: Any = None) -> None:
        if not (isinstance(backend_class, type) and issubclass(backend_class, api.Backend)):
            raise UnsupportedError(f"{backend_class!r} is not a subclass of mtpcheck.api.Backend")
        self.device, self.runner = options.device or "cpu", backend_class.__name__
        api_options = api.Options(
            model=options.model, device=self.device, engine_args=options.engine_args
        )
        self._backend = backend = backend_class(api_options)
        self.version = backend.version and str(backend.version)
        self.speculative_code = backend.speculative_code
        size = getattr(backend, "vocab_size", None)
        if not isinstance(size, int) or size < 8:
            raise UnsupportedError(f"{self.runner}.vocab_size is {size!r}, and not 8 or more")
        tolerance: Any = backend.tolerance
        if not isinstance(tolerance, Real) or not 0 < float(tolerance) < math.inf:
            raise UnsupportedError(
                f"{self.runner}.tolerance is {tolerance!r}, and not a finite number above 0"
            )
        if unknown := set(backend.supports) - set(_OPTIONAL_FIELDS):
            raise UnsupportedError(
                f"{self.runner}.supports has {', '.join(sorted(unknown))}; "
                f"this mtpcheck knows {', '.join(_OPTIONAL_FIELDS)}"
            )
        if "stop_sequences" in backend.supports and "stop_token_ids" not in backend.supports:
            raise UnsupportedError(
                f"{self.runner}.supports needs stop_token_ids for stop_sequences"
            )

    def decoding(self) -> DecodingDriver:
        return _Driver(self._backend)


class _Driver(BlackBoxDriver):
    tolerance_source = "as the backend declares"

    def __init__(self, backend: api.Backend) -> None:
        self._backend = backend
        missing = unsupported_params(_OPTIONAL_FIELDS, backend.supports)
        unsupported = dict.fromkeys(_NEVER_SUPPORTED, "the backend takes whole greedy requests")
        unsupported |= dict.fromkeys(missing, "not in the backend's `supports`")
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

    def _complete(
        self, requests: Mapping[str, WholeRequest]
    ) -> tuple[list[Output], list[RequestStep]]:
        api_requests = [self._api_request(*request) for request in requests.values()]
        completions = self._backend.generate(list(api_requests), self._drafts)
        is_one_each = len(completions) == len(requests)
        if not is_one_each or not all(isinstance(c, api.Completion) for c in completions):
            raise UnsupportedError("generate() did not return one Completion for each request")
        outputs, request_steps = [], []
        for name, request, completion in zip(requests, api_requests, completions, strict=True):
            steps = _request_steps(name, completion)
            tokens = [int(token) for token in completion.tokens]
            outputs.append(
                Output(
                    tokens,
                    completion.finish_reason,
                    _logprobs(request, tokens, completion.logprobs),
                    drafted=sum(len(step.verified) for step in steps),
                    accepted=sum(step.accepted for step in steps),
                )
            )
            request_steps += steps
        return outputs, request_steps

    def _api_request(self, prompt: Sequence[int], max_tokens: int, params: Params) -> api.Request:
        arguments = changed(params)
        if refused := arguments.keys() - {"logprobs", *self._backend.supports}:
            raise UnsupportedError(f"the backend does not support {', '.join(sorted(refused))}")
        if params.logit_bias:
            arguments["logit_bias"] = {bias.token: bias.amount for bias in params.logit_bias}
        return api.Request(prompt=tuple(prompt), max_tokens=max_tokens, **arguments)

    def effective_features(self) -> dict[str, int]:
        has_drafted = any(output.drafted for output in self._outputs.values())
        return {"drafts": self._drafts if has_drafted else 0}


def _request_steps(name: str, completion: api.Completion) -> list[RequestStep]:
    """Make a step of each verification, which yields its accepted drafts and one more token."""
    request_steps, start = [], 0
    for verification in completion.rounds:
        accepted = int(verification.accepted)
        new_tokens = [int(token) for token in completion.tokens[start : start + accepted + 1]]
        drafts = [int(draft) for draft in verification.drafts]
        request_steps.append(RequestStep(name, drafts, accepted, new_tokens, proposed=[]))
        start += len(new_tokens)
    return request_steps


def _logprobs(
    request: api.Request, tokens: list[int], rows: Sequence[Mapping[int, float]]
) -> list[Logprob]:
    if request.logprobs is None:
        return []
    if tokens and not rows:
        raise UnsupportedError("generate() returned no logprobs, and near ties need them")
    entries = []
    # A wrong number of rows, or a row that lacks its token, is passed on for the law to report.
    for token, row in zip([*tokens, *[-1] * len(rows)], rows, strict=False):
        values = {int(key): float(value) for key, value in row.items()}
        ranked = sorted(values, key=lambda key: -values[key])
        top = tuple(ranked[: request.logprobs])
        rank = [*ranked, token].index(token) + 1
        logprob = values.get(token, float("nan"))
        entries.append(Logprob(token, logprob, rank, top, tuple(values[key] for key in top)))
    return entries
