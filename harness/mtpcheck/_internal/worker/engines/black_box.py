"""Fits an engine that only takes whole requests to the protocol of one that runs step by step."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields
from typing import NamedTuple

from mtpcheck._internal.results.model import Note
from mtpcheck._internal.results.outputs import Output, RequestStep, Step
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.generation import DecodingDriver, EngineSession
from mtpcheck._internal.worker.engines.protocol import UnsupportedError

#: The features that a scenario can have only if the law controls the engine's settings and steps.
FEATURES_NEEDING_STEPS = (
    *(field.name for field in fields(Settings)),
    *("chunked_prefill", "arrival", "abort_after", "accept"),
)


class WholeRequest(NamedTuple):
    """A request that an engine serves to its end in one call."""

    prompt: Sequence[int]
    max_tokens: int
    params: Params


def unsupported_params(names: Collection[str], accepted: Collection[str]) -> list[str]:
    """List the features to leave out if an engine accepts only some of these fields of `Params`."""
    unsupported = [name for name in names if name not in accepted]
    if "stop_token_ids" in unsupported:
        unsupported.append("stop")
    return unsupported


class BlackBoxDriver(DecodingDriver):
    """What the law needs to know of such an engine, beside its capabilities."""

    #: Where the tolerance comes from, for the report.
    tolerance_source: str
    #: What else a pass rests on.
    notes: Sequence[Note] = ()
    #: If set, only the engine's own counts show that it speculates, and a pass needs them. This
    #: names such a draft in the reason why there is no pass, and says how to supply one.
    counted_draft: str | None = None


class BlackBoxSession(EngineSession):
    """A session in which requests wait for the next step, which serves them all to their end."""

    def __init__(self) -> None:
        self._waiting: dict[str, WholeRequest] = {}
        self._outputs: dict[str, Output] = {}

    @abstractmethod
    def _complete(
        self, requests: Mapping[str, WholeRequest]
    ) -> tuple[list[Output], list[RequestStep]]:
        """Serve the requests. Return their outputs in order, and their steps if those are known."""

    def add(
        self, name: str, prompt: Sequence[int], max_tokens: int, params: Params, script: list[int]
    ) -> None:
        self._waiting[name] = WholeRequest(prompt, max_tokens, params)
        self._outputs[name] = Output([], None)

    def abort(self, name: str) -> None:
        raise UnsupportedError("a whole request cannot be aborted at a given step")

    def busy(self) -> bool:
        return bool(self._waiting)

    def step(self) -> Step:
        requests, self._waiting = self._waiting, {}
        outputs, request_steps = self._complete(requests)
        self._outputs |= zip(requests, outputs, strict=True)
        return Step(request_steps)

    def output(self, name: str) -> Output:
        return self._outputs[name]

    def held_blocks(self) -> int:
        return 0
