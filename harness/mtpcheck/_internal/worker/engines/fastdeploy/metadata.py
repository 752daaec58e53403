"""FastDeploy's attention metadata: the runner's for a step, and then the proposer's.

FastDeploy has one KV group. What two holders can share here is the buffers of the two batches.
"""

import os
from typing import Any
from unittest import mock

import numpy as np
from fastdeploy.model_executor.layers.attention.attention import Attention
from fastdeploy.platforms import _Backend

from mtpcheck._internal.scenarios import metadata as limits
from mtpcheck._internal.scenarios.capabilities import MetadataCapabilities
from mtpcheck._internal.scenarios.metadata import MetadataScenario, Span
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.fastdeploy.config import Arguments
from mtpcheck._internal.worker.engines.fastdeploy.networks import Toys
from mtpcheck._internal.worker.engines.fastdeploy.requests import make_request, prefill_task
from mtpcheck._internal.worker.engines.fastdeploy.runner import insert, make_runner
from mtpcheck._internal.worker.engines.protocol import Built, MetadataDriver, MetadataStep

_DEFAULT = "APPEND_ATTN"
_DRAFTS, _LENGTH, _VOCABULARY = 2, 128, 8


class FastDeployMetadata(MetadataDriver):
    def __init__(self, arguments: Arguments, on_gpu: bool) -> None:
        self._on_gpu, self._blocks = on_gpu, _LENGTH // arguments.block_size
        self._config = arguments.config(
            _DRAFTS,
            enable_overlap_schedule=False,
            max_num_seqs=limits.MOST_REQUESTS + limits.MOST_PADDING,
            max_model_len=_LENGTH,
            max_num_batched_tokens=_LENGTH,
        )
        self._toys = Toys(*[np.eye(_VOCABULARY, dtype=np.float32)] * 2)
        others = [name for name in _Backend.__members__ if name != _DEFAULT]
        unsupported = {name: why for name in others if (why := self._obstacle(name))}
        kinds = (_DEFAULT, *(name for name in others if name not in unsupported))
        self.capabilities = MetadataCapabilities(kinds=kinds, unsupported=unsupported, max_groups=1)

    def construct(self, kind: str) -> object:
        with _selected(kind):
            return Attention(self._config, layer_id=0)

    def prepare(self, scenario: MetadataScenario) -> MetadataStep:
        with _selected(scenario.groups[0]):
            runner = make_runner(self._config, self._toys, self._on_gpu)
        tasks = []
        for row, span in enumerate(scenario.requests):
            prompt = [(row + at) % _VOCABULARY for at in range(span.context + span.query)]
            request = make_request(str(row), prompt, 8, Params(), self._toys.end_token)
            blocks = range(row * self._blocks, (row + 1) * self._blocks)
            tasks.append(prefill_task(request, row, span.context, blocks))
        insert(runner, tasks, len(tasks) + scenario.padding)
        target = _Target(runner)

        def run() -> Built:
            made = target.build()
            hidden = runner.model(ids_remove_padding=made.ids_remove_padding)
            runner.proposer.run(full_hidden_states=hidden)
            return Built([made], runner.proposer.forward_meta)

        return MetadataStep([target], run)

    def _obstacle(self, kind: str) -> str | None:
        """Most backends are for another platform or model, or call an operator as they build."""
        try:
            self.prepare(MetadataScenario((kind,), 0, (Span(0, 1),))).run()
        except Exception as error:
            return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]:.160}"
        return None


class _Target:
    def __init__(self, runner: Any) -> None:
        self._runner = runner

    def build(self) -> Any:
        self._runner._prepare_inputs()
        return self._runner.forward_meta


def _selected(kind: str) -> Any:
    return mock.patch.dict(os.environ, FD_ATTENTION_BACKEND=kind)
