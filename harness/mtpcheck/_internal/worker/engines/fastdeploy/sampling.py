"""The driver for `sampling`: runs FastDeploy's runner, proposer and samplers on a toy model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import paddle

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

    def vocab_size(self, model: ToyModel) -> int:
        return _CheckingLoader(model).padded_vocab_size

    def sample(
        self,
        model: ToyModel,
        prompts: Sequence[Sequence[int]],
        rows: Sequence[Params],
        drafts: int,
        rounds: int,
    ) -> Array:
        """Run one step for each round. The first step is the prefill, and verifies no drafts."""
        block_size, loader = self._arguments.block_size, _CheckingLoader(model)
        max_tokens = (rounds + 2) * (drafts + 1)
        tokens = max(map(len, prompts)) + max_tokens + block_size
        blocks = self._arguments.model_length(tokens) // block_size
        config = self._arguments.configs(
            drafts,
            rows,
            rows=len(rows),
            tokens=tokens,
            chunk=sum(map(len, prompts)),
            blocks=blocks + 2,
        ).worker
        runner = make_runner(config, loader, self._on_gpu)
        # A toy model has no KV cache, so all requests can use the same blocks.
        tasks = []
        for row, (prompt, params) in enumerate(zip(prompts, rows, strict=True)):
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


class _CheckingLoader(ToyLoader):
    """Makes toy models that check their input tokens, and whose rows of NaN have no padding."""

    def __init__(self, model: ToyModel) -> None:
        super().__init__(model.target, model.drafter)
        self._model = model

    def pad_logits(self, logits: Any) -> Any:
        padded = super().pad_logits(logits)
        return paddle.where(paddle.isnan(padded[:, :1]), padded[:, :1], padded)

    def load_model(self, fd_config: Any) -> Any:
        role = "drafter" if fd_config.speculative_config.model_type == "mtp" else "target"
        network = super().load_model(fd_config)

        def forward(*args: Any, **kwargs: Any) -> Any:
            hidden = network(*args, **kwargs)  # It repeats the input token.
            tokens = hidden.astype("int64").numpy()
            checked = self._model.checked_inputs(role, tokens, self.padded_vocab_size)
            return paddle.to_tensor(checked).astype(hidden.dtype)

        vars(forward)["compute_logits"] = network.compute_logits
        return forward
