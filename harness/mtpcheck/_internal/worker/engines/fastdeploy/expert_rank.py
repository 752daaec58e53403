"""Runs the one worker as a rank of expert parallelism, which takes steps even without tokens.

Each call of an expert layer exchanges tokens with all other ranks. So every rank must make the same
number of these calls in every step, whether it is busy or idle, or else the ranks wait for ever.
The experts themselves stay on the one worker, and the calls are only counted.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.worker.engines.definitions import find
from mtpcheck._internal.worker.trace import TRACE


class ExpertRank:
    def __init__(self, runner: Any) -> None:
        self._runner = runner
        self._calls_in_first_step: int | None = None

    @contextmanager
    def step(self) -> Iterator[None]:
        """Surround a step. It must call expert layers as often as the first step did."""
        layer = find("fastdeploy.model_executor.layers.moe.moe", "FusedMoE")
        forward, calls = layer.forward, 0

        def counted(*args: Any, **kwargs: Any) -> Any:
            nonlocal calls
            calls += 1
            return forward(*args, **kwargs)

        with ExitStack() as stack:
            stack.enter_context(mock.patch.object(self._runner.parallel_config, "use_ep", True))
            stack.enter_context(mock.patch("paddle.distributed.all_gather_object", _gather))
            stack.enter_context(mock.patch.object(layer, "forward", counted))
            yield
        if self._calls_in_first_step is None:
            self._calls_in_first_step = calls
        elif calls != self._calls_in_first_step:
            TRACE.findings[_finding(self._calls_in_first_step, calls)] = None


def _gather(gathered: list[Any], own: Any, *group: Any) -> None:
    """The other ranks report what this one does."""
    gathered.append(own)


def _finding(usual: int, calls: int) -> Finding:
    return Finding(
        "decoding",
        "ranks-disagree",
        "error",
        "With expert parallelism, the steps of a rank differ in their number of 'expert_calls'. "
        "Each call waits for the same call on every other rank, so the ranks would hang.",
        subject="expert_calls",
        notes=(Note("first step", str(usual)), Note("a later step", str(calls))),
    )
