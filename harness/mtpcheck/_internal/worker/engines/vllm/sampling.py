"""The `sampling` law's driver: a whole vLLM engine whose target and drafter are lookup tables."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from mtpcheck._internal.results.outputs import NO_TOKEN
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.scenarios.sampling_capabilities import SamplingCapabilities
from mtpcheck._internal.worker.engine_starts import starting_engine
from mtpcheck._internal.worker.engines.protocol import Array, Options, UnsupportedError
from mtpcheck._internal.worker.engines.toy_sampling import SamplingDriver, ToyModel
from mtpcheck._internal.worker.engines.vllm.engine import (
    EngineFactory,
    refused_params,
    runner_of,
    sampling_params,
    write_weightless_model,
)
from mtpcheck._internal.worker.engines.vllm.host import gpu_errors_as_unsupported
from mtpcheck._internal.worker.engines.vllm.options import speculation_for, variable_fields

#: Each variant's entries of `speculative_config`. By default, drafts are greedy and are verified
#: one by one.
_VARIANTS: dict[str, dict[str, Any]] = {
    "": {},
    "sampled drafts": speculation_for(Settings(sampled_drafts=True)),
    "block verification": speculation_for(Settings(sampled_drafts=True, verifier="block")),
    "greedy drafts in blocks": speculation_for(Settings(verifier="block")),
    "drafts at half the temperature": (
        speculation_for(Settings(sampled_drafts=True)) | {"draft_temperature_scale": 0.5}
    ),
}


class VllmSampling(SamplingDriver):
    def __init__(self, options: Options, runner: str) -> None:
        self._engine_factory, self._folder = EngineFactory(options, runner), options.scratch / "toy"
        config = self._engine_factory.config(1)
        variable = variable_fields(config, runner, self._engine_factory.arguments)

        def offered(*names: str) -> tuple[str, ...]:
            return tuple(name for name in names if _VARIANTS[name].keys() <= variable)

        self.capabilities = SamplingCapabilities(
            unsupported=refused_params(config),
            lossy=self._engine_factory.lossy,
            variants=offered("sampled drafts", "block verification"),
            minor_variants=offered("greedy drafts in blocks", "drafts at half the temperature"),
            has_wide_vocabulary=True,
            effort=0.3,
        )

    def sample(
        self,
        model: ToyModel,
        prompts: Sequence[Sequence[int]],
        rows: Sequence[Params],
        drafts: int,
        rounds: int,
    ) -> Array:
        """Run the engine for `rounds` steps. The first step is the prefill, and has no drafts."""
        width, factory = drafts + 1, self._engine_factory
        prompt_length = max(map(len, prompts))
        length = prompt_length + (rounds + 2) * width
        folder = self._folder / f"{model.vocab_size}-{length}"
        config = factory.config(
            drafts,
            _VARIANTS[self.variant],
            model=write_weightless_model(folder, model.vocab_size, length),
            load_format="dummy",
            dtype="float32",
            enforce_eager=True,
            enable_prefix_caching=False,
            async_scheduling=False,
            max_model_len=length,
            max_num_seqs=len(rows),
            max_num_batched_tokens=max(len(rows) * (prompt_length + width), length),
            block_size=16,
            num_gpu_blocks_override=1 + len(rows) * (length // 16 + 1),
        )
        with starting_engine():
            engine = factory.start(config)
        runner = runner_of(engine)
        drafter = runner.drafter if factory.runner == "v1" else runner.speculator
        _replace_with_table(runner.get_model(), model, "target", runner.device)
        _replace_with_table(drafter.model, model, "drafter", runner.device)
        row_by_request = {}
        for number, (prompt, params) in enumerate(zip(prompts, rows, strict=True)):
            try:
                vllm_params = sampling_params(replace(params, stop_token_ids=()), rounds * width)
                # Like an ignored end token, these are banned by min_tokens but stop nothing.
                vllm_params.all_stop_token_ids.update(params.stop_token_ids)
                request_id = engine.add_request(
                    str(number), {"prompt_token_ids": list(prompt)}, vllm_params
                )
            except Exception as error:
                raise UnsupportedError(f"vLLM refuses a request of the law: {error}") from error
            row_by_request[request_id] = number
        tokens = np.full((len(rows), rounds, width), NO_TOKEN)
        for round_number in range(rounds):
            with gpu_errors_as_unsupported():
                outputs = engine.engine_core.get_output().outputs
            for output in outputs:
                if output.finished and round_number + 1 < rounds and not model.is_hostile:
                    raise UnsupportedError(f"vLLM ended a request early: {output.finish_reason}")
                new_tokens = output.new_token_ids
                tokens[row_by_request[output.request_id], round_number, : len(new_tokens)] = (
                    new_tokens
                )
        return tokens


def _replace_with_table(network: Any, model: ToyModel, role: str, device: torch.device) -> None:
    """Turn a model into a lookup table.

    Its hidden state becomes the input token's row in the table, and its logits become that row.
    """
    table, size = torch.from_numpy(model.logits(role)).to(device), network.config.hidden_size

    def forward(input_ids: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        tokens = model.checked_inputs(role, input_ids.numpy(force=True), model.vocab_size)
        return torch.from_numpy(tokens).to(device).float()[:, None].repeat(1, size)

    network.forward = forward
    network.compute_logits = lambda hidden, *args, **kwargs: table[hidden[:, 0].long()]
