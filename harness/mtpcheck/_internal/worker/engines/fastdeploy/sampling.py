"""FastDeploy's runner, proposer and samplers, around a toy model."""

from collections.abc import Sequence

import numpy as np

from mtpcheck._internal.results.outputs import NO_TOKEN
from mtpcheck._internal.scenarios.capabilities import SamplingCapabilities
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.fastdeploy.config import Arguments
from mtpcheck._internal.worker.engines.fastdeploy.decoding import NOT_TESTED
from mtpcheck._internal.worker.engines.fastdeploy.networks import Toys
from mtpcheck._internal.worker.engines.fastdeploy.operators.output import MAILBOX
from mtpcheck._internal.worker.engines.fastdeploy.requests import make_request, prefill_task
from mtpcheck._internal.worker.engines.fastdeploy.runner import insert, make_runner
from mtpcheck._internal.worker.engines.generation import SamplingDriver, ToyModel
from mtpcheck._internal.worker.engines.protocol import Array


class FastDeploySampling(SamplingDriver):
    def __init__(self, arguments: Arguments, on_gpu: bool) -> None:
        self._arguments, self._on_gpu = arguments, on_gpu
        unsupported = {"min_tokens": "it bars only the end tokens, which all requests share"}
        if not on_gpu:
            unsupported["verify_draft_tokens"] = NOT_TESTED
        self.capabilities = SamplingCapabilities(unsupported=unsupported, lossy=arguments.lossy)

    def sample(
        self,
        model: ToyModel,
        prompt: Sequence[int],
        rows: Sequence[Params],
        drafts: int,
        rounds: int,
    ) -> Array:
        """The first round is the prompt's, and has no drafts."""
        size, toys = self._arguments.block_size, Toys(model.target, model.drafter)
        most = (rounds + 2) * (drafts + 1)
        blocks = self._arguments.model_length(len(prompt) + most + size) // size
        config = self._arguments.config(
            drafts,
            rows,
            enable_overlap_schedule=False,
            max_num_seqs=len(rows),
            max_model_len=blocks * size,
            max_num_batched_tokens=len(rows) * max(len(prompt), drafts + 1),
            num_gpu_blocks_override=blocks + 2,
        )
        runner = make_runner(config, toys, self._on_gpu)
        # Toys have no KV cache, so all requests can name the same blocks.
        tasks = [
            prefill_task(
                make_request(str(n), prompt, most, row, toys.end_token), n, 0, range(blocks)
            )
            for n, row in enumerate(rows)
        ]
        insert(runner, tasks, len(rows))
        batch, sampled = runner.share_inputs, []
        for _ in range(rounds):
            runner.execute_model(None, len(rows))
            MAILBOX.clear()
            emitted = np.arange(drafts + 1) < batch["accept_num"].numpy()[:, None]
            sampled.append(np.where(emitted, batch["accept_tokens"].numpy(), NO_TOKEN))
        return np.stack(sampled, axis=1)
