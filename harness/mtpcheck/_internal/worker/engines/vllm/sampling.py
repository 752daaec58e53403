"""vLLM's drafter and rejection sampler in a whole engine, whose two models are tables."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from mtpcheck._internal.results.outputs import NO_TOKEN
from mtpcheck._internal.scenarios.capabilities import SamplingCapabilities
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.generation import SamplingDriver, ToyModel
from mtpcheck._internal.worker.engines.protocol import Array, Options, UnsupportedError
from mtpcheck._internal.worker.engines.vllm.engine import (
    Engines,
    refused_params,
    runner_of,
    sampling_params,
    weightless,
)
from mtpcheck._internal.worker.engines.vllm.host import no_gpu_is_no_bug

#: By default a draft is the drafter's best token, and drafts are verified one by one.
_VARIANTS = {
    "": {},
    "sampled drafts": {"draft_sample_method": "probabilistic"},
    "block verification": {
        "draft_sample_method": "probabilistic",
        "rejection_sample_method": "block",
    },
}


class VllmSampling(SamplingDriver):
    def __init__(self, options: Options, runner: str) -> None:
        self._engines, self._folder = Engines(options, runner), options.scratch / "toy"
        unsupported = refused_params(self._engines.config(1))
        chosen = self._engines.arguments.get("speculative_config", {})
        # The older runner takes the argument for block verification, and has no use for it.
        offered = list(_VARIANTS)[1 : 2 if runner == "v1" else None]
        self.capabilities = SamplingCapabilities(
            unsupported=unsupported,
            lossy=self._engines.lossy,
            variants=tuple(name for name in offered if chosen.keys().isdisjoint(_VARIANTS[name])),
            effort=0.3,
        )

    def sample(
        self,
        model: ToyModel,
        prompt: Sequence[int],
        rows: Sequence[Params],
        drafts: int,
        rounds: int,
    ) -> Array:
        """A request's first round is its prompt's, and has no drafts."""
        width, engines = drafts + 1, self._engines
        length = len(prompt) + (rounds + 2) * width
        config = engines.config(
            drafts,
            _VARIANTS[self.variant],
            model=weightless(self._folder / str(length), len(model.target), length),
            load_format="dummy",
            dtype="float32",
            enforce_eager=True,
            enable_prefix_caching=False,
            async_scheduling=False,
            max_model_len=length,
            max_num_seqs=len(rows),
            max_num_batched_tokens=max(len(rows) * (len(prompt) + width), length),
            block_size=16,
            num_gpu_blocks_override=1 + len(rows) * (length // 16 + 1),
        )
        engine = engines.start(config)
        runner = runner_of(engine)
        drafter = runner.drafter if engines.runner == "v1" else runner.speculator
        _make_a_table(runner.get_model(), model.target, runner.device)
        _make_a_table(drafter.model, model.drafter, runner.device)
        numbers = {}
        for number, params in enumerate(rows):
            try:
                chosen = sampling_params(replace(params, stop_token_ids=()), rounds * width)
                # min_tokens bans these, and they end nothing, as with an ignored end token.
                chosen.all_stop_token_ids.update(params.stop_token_ids)
                key = engine.add_request(str(number), {"prompt_token_ids": list(prompt)}, chosen)
            except Exception as error:
                raise UnsupportedError(f"vLLM refuses a request of the law: {error}") from error
            numbers[key] = number
        tokens = np.full((len(rows), rounds, width), NO_TOKEN)
        for round_number in range(rounds):
            with no_gpu_is_no_bug():
                outputs = engine.engine_core.get_output().outputs
            for output in outputs:
                if output.finished and round_number + 1 < rounds:
                    raise UnsupportedError(f"vLLM ended a request early: {output.finish_reason}")
                new = output.new_token_ids
                tokens[numbers[output.request_id], round_number, : len(new)] = new
        return tokens


def _make_a_table(network: Any, logits: Array, device: torch.device) -> None:
    """Its hidden state becomes the token that it is given, and its logits that token's row."""
    table, size = torch.from_numpy(logits).to(device), network.config.hidden_size
    network.forward = lambda input_ids, *args, **kwargs: input_ids.float()[:, None].repeat(1, size)
    network.compute_logits = lambda hidden, *args, **kwargs: table[hidden[:, 0].long()]
