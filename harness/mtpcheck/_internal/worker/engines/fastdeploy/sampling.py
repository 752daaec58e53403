"""The driver for `sampling`: runs FastDeploy's runner, proposer and samplers on a toy model."""

from collections.abc import Sequence

import numpy as np

from mtpcheck._internal.results.outputs import NO_TOKEN
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.scenarios.sampling_capabilities import SamplingCapabilities
from mtpcheck._internal.worker.engines.fastdeploy.config import WorkerArguments
from mtpcheck._internal.worker.engines.fastdeploy.model_loaders import ToyLoader
from mtpcheck._internal.worker.engines.fastdeploy.operators.output import OUTPUT_QUEUE
from mtpcheck._internal.worker.engines.fastdeploy.requests import make_request, prefill_task
from mtpcheck._internal.worker.engines.fastdeploy.runner import execute, insert_tasks, make_runner
from mtpcheck._internal.worker.engines.protocol import Array
from mtpcheck._internal.worker.engines.toy_sampling import SamplingDriver, ToyModel


class FastDeploySampling(SamplingDriver):
    def __init__(self, arguments: WorkerArguments, on_gpu: bool) -> None:
        self._arguments, self._on_gpu = arguments, on_gpu
        unsupported = {"min_tokens": "it bars only the end tokens, which all requests share"}
        self.capabilities = SamplingCapabilities(
            unsupported=unsupported | arguments.verifier.out_of_reach,
            lossy=arguments.verifier.lossy,
        )

    def sample(
        self,
        model: ToyModel,
        prompt: Sequence[int],
        rows: Sequence[Params],
        drafts: int,
        rounds: int,
    ) -> Array:
        """Run one step for each round. The first step is the prefill, and verifies no drafts."""
        block_size, loader = self._arguments.block_size, ToyLoader(model.target, model.drafter)
        max_tokens = (rounds + 2) * (drafts + 1)
        tokens = len(prompt) + max_tokens + block_size
        blocks = self._arguments.model_length(tokens) // block_size
        config = self._arguments.configs(
            drafts,
            rows,
            rows=len(rows),
            tokens=tokens,
            chunk=len(rows) * len(prompt),
            blocks=blocks + 2,
        ).worker
        runner = make_runner(config, loader, self._on_gpu)
        # A toy model has no KV cache, so all requests can use the same blocks.
        tasks = []
        for row, params in enumerate(rows):
            request = make_request(str(row), prompt, max_tokens, params, loader.end_token)
            tasks.append(prefill_task(request, row, 0, range(blocks)))
        insert_tasks(runner, tasks, len(rows))
        batch, sampled = runner.share_inputs, []
        for _ in range(rounds):
            execute(runner, len(rows))
            OUTPUT_QUEUE.clear()
            emitted = np.arange(drafts + 1) < batch["accept_num"].numpy()[:, None]
            sampled.append(np.where(emitted, batch["accept_tokens"].numpy(), NO_TOKEN))
        return np.stack(sampled, axis=1)[: len(rows)]
