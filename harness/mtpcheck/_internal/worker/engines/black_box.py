"""An engine that takes whole requests, behind the protocol of one that is driven step by step."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields

from mtpcheck._internal.results.outputs import Output, RequestStep, Step
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.generation import EngineSession
from mtpcheck._internal.worker.engines.protocol import UnsupportedError

#: A prompt, how many tokens may follow it, and how they are chosen.
Asked = tuple[Sequence[int], int, Params]

#: What a scenario can have only on an engine whose settings and steps the law controls.
NEEDS_STEPS = (
    *(field.name for field in fields(Settings)),
    *("chunked_prefill", "arrival", "abort_after", "accept"),
)


def lacking(offered: Collection[str], taken: Collection[str]) -> list[str]:
    """What scenarios must leave out, if of these fields of `Params` an engine takes only some."""
    names = [name for name in offered if name not in taken]
    return names + ["stop"] * ("stop_token_ids" in names)


class BlackBoxSession(EngineSession):
    """Requests wait until the next step, which serves them all to their end."""

    def __init__(self) -> None:
        self._waiting: dict[str, Asked] = {}
        self._outputs: dict[str, Output] = {}

    @abstractmethod
    def _complete(self, asked: Mapping[str, Asked]) -> tuple[list[Output], list[RequestStep]]:
        """An output for each request, in their order, and the rounds if the engine shows them."""

    def add(
        self, name: str, prompt: Sequence[int], max_tokens: int, params: Params, script: list[int]
    ) -> None:
        self._waiting[name], self._outputs[name] = (prompt, max_tokens, params), Output([], None)

    def abort(self, name: str) -> None:
        raise UnsupportedError("a whole request cannot be aborted at a given step")

    def busy(self) -> bool:
        return bool(self._waiting)

    def step(self) -> Step:
        asked, self._waiting = self._waiting, {}
        outputs, request_steps = self._complete(asked)
        self._outputs |= zip(asked, outputs, strict=True)
        return Step(request_steps)

    def output(self, name: str) -> Output:
        return self._outputs[name]

    def held_blocks(self) -> int:
        return 0
