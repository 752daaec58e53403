"""The driver for `metadata`: builds a step's attention metadata for the target, then the drafter.

FastDeploy has only one KV cache group. The buffers that could be shared by mistake are therefore
those of the target's batch and the drafter's.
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
from mtpcheck._internal.worker.engines.fastdeploy.blame import shortcomings_as_unsupported
from mtpcheck._internal.worker.engines.fastdeploy.config import WorkerArguments
from mtpcheck._internal.worker.engines.fastdeploy.model_loaders import ToyLoader
from mtpcheck._internal.worker.engines.fastdeploy.requests import make_request, prefill_task
from mtpcheck._internal.worker.engines.fastdeploy.runner import insert_tasks, make_runner
from mtpcheck._internal.worker.engines.protocol import Built, MetadataDriver, MetadataStep
from mtpcheck._internal.worker.engines.reflection import member

_DEFAULT_BACKEND = "APPEND_ATTN"
_DRAFTS, _MAX_MODEL_LEN, _VOCABULARY = 2, 128, 8


class FastDeployMetadata(MetadataDriver):
    def __init__(self, arguments: WorkerArguments, on_gpu: bool) -> None:
        self._on_gpu, self._blocks = on_gpu, _MAX_MODEL_LEN // arguments.block_size
        self._config = arguments.configs(
            _DRAFTS,
            rows=limits.MOST_REQUESTS + limits.MOST_PADDING,
            tokens=_MAX_MODEL_LEN,
            chunk=_MAX_MODEL_LEN,
        ).worker
        self._loader = ToyLoader(*[np.eye(_VOCABULARY, dtype=np.float32)] * 2)
        others = [name for name in _Backend.__members__ if name != _DEFAULT_BACKEND]
        unsupported = {name: why for name in others if (why := self._why_unsupported(name))}
        kinds = (_DEFAULT_BACKEND, *(name for name in others if name not in unsupported))
        self.capabilities = MetadataCapabilities(kinds=kinds, unsupported=unsupported, max_groups=1)

    @shortcomings_as_unsupported()
    def construct(self, kind: str) -> object:
        with _attention_backend(kind):
            return Attention(self._config, layer_id=0)

    def prepare(self, scenario: MetadataScenario) -> MetadataStep:
        with _attention_backend(scenario.groups[0]):
            runner = make_runner(self._config, self._loader, self._on_gpu)
        tasks = []
        for row, span in enumerate(scenario.requests):
            prompt = [
                (row + position) % _VOCABULARY for position in range(span.context + span.query)
            ]
            request = make_request(str(row), prompt, 8, Params(), self._loader.end_token)
            blocks = range(row * self._blocks, (row + 1) * self._blocks)
            tasks.append(prefill_task(request, row, span.context, blocks))
        insert_tasks(runner, tasks, len(tasks) + scenario.padding)
        target = _Target(runner)

        @shortcomings_as_unsupported()
        def run() -> Built:
            forward_meta = target.build()
            hidden = runner.model(ids_remove_padding=forward_meta.ids_remove_padding)
            runner.proposer.run(full_hidden_states=hidden)
            return Built([forward_meta], runner.proposer.forward_meta)

        return MetadataStep([target], run)

    def _why_unsupported(self, kind: str) -> str | None:
        """Try one step with an attention backend, and return its error if it fails.

        Most backends are for another platform or model, or call a compiled operator while they
        build their metadata.
        """
        try:
            self.prepare(MetadataScenario((kind,), 0, (Span(0, 1),))).run()
        except Exception as error:
            return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]:.160}"
        return None


class _Target:
    """Presents the runner to the law as the builder of the target's metadata."""

    def __init__(self, runner: Any) -> None:
        self._runner = runner

    def build(self) -> Any:
        member(self._runner, "_prepare_inputs", "pre_process", "SamplingMetadata")()
        return self._runner.forward_meta


def _attention_backend(kind: str) -> Any:
    """Return a context in which FastDeploy selects this attention backend."""
    return mock.patch.dict(os.environ, FD_ATTENTION_BACKEND=kind)
