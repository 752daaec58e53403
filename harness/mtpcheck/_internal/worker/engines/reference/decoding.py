"""Drives the whole reference engine, one step at a time.

The right drafts come from the engine's oracle, which computes them in float64 with no KV cache.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

import mtpref
from mtpcheck._internal.results.outputs import Logprob, Output, RequestStep, Slots, Step
from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.generation import DecodingDriver, DraftOracle, EngineSession
from mtpcheck._internal.worker.engines.protocol import Array, UnsupportedError
from mtpcheck._internal.worker.engines.reference.params import sampling_params
from mtpref import LLM, RequestError, RequestOutput, StepOutput
from mtpref._oracle import Oracle
from mtpref.models._builtin import builtin_weights
from mtpref.models._checkpoint import Checkpoint
from mtpref.models._config import NULL_BLOCK

#: The engine's arguments that correspond to a field of `Settings`, each with that field.
_SETTING_OF_ARGUMENT = {
    "num_speculative_tokens": "drafts",
    "num_mtp_layers": "mtp_layers",
    "async_scheduling": "async_scheduling",
    "graphs": "graph_padding",
    "enable_prefix_caching": "prefix_cache",
    "reorder": "reorder",
    "block_size": "block_size",
    "max_num_seqs": "max_seqs",
}


class ReferenceDecoding(DecodingDriver, DraftOracle):
    def __init__(self, llm: LLM, model: str | None, arguments: Mapping[str, Any]) -> None:
        self._model, self._arguments = model, arguments
        config, model_config = llm._config, llm._model_config
        unsupported = {"tensor parallelism": "the engine has none"}
        if not config.device.startswith("cuda"):
            unsupported["graph capture"] = "it needs a GPU; the padding for graphs runs"
        self.capabilities = DecodingCapabilities(
            vocab_size=model_config.vocab_size,
            eos_token_ids=tuple(model_config.eos_token_ids),
            tolerance=2e-4 if config.dtype == torch.float32 else 0.5,
            mtp_layers=tuple(range(1, min(len(model_config.mtp_layers), 3) + 1)),
            pinned={
                field: arguments[name]
                for name, field in _SETTING_OF_ARGUMENT.items()
                if name in arguments
            },
            unsupported=unsupported,
            applies_params_to_drafts=True,
        )
        weights = Checkpoint(Path(model)) if model else builtin_weights()
        self._oracles = {
            layers: Oracle(model_config, weights, layers, config.mask_first_embedding)
            for layers in {*self.capabilities.mtp_layers, config.num_mtp_layers}
        }
        self._cached_draft_logits = lru_cache(maxsize=4096)(self._compute_draft_logits)

    def start(self, settings: Settings, longest: int) -> EngineSession:
        # To force preemption, the pool has just enough blocks for one request to finish, and two
        # more so that others can start beside it.
        slots = longest + 3 * settings.drafts
        blocks = -(-slots // settings.block_size)
        arguments = {
            "max_model_len": longest + 1,
            "max_prefill_tokens": settings.chunk or 512,
            "num_blocks": blocks + 2 if settings.preemption else blocks * settings.max_seqs,
            **self._arguments,
            **({"max_model_len": settings.max_len} if settings.max_len else {}),
            **{name: getattr(settings, field) for name, field in _SETTING_OF_ARGUMENT.items()},
        }
        return _Session(LLM(self._model, **arguments))

    def clean_draft_logits(
        self, settings: Settings, tokens: Sequence[int], drafts: Sequence[int]
    ) -> Array:
        return self._cached_draft_logits(settings.mtp_layers, tuple(tokens), tuple(drafts))

    @torch.inference_mode()
    def _compute_draft_logits(
        self, layers: int, tokens: tuple[int, ...], drafts: tuple[int, ...]
    ) -> Array:
        return self._oracles[layers].draft_logits(tokens, drafts).numpy()


class _Session(EngineSession):
    def __init__(self, llm: LLM) -> None:
        self._llm = llm
        self._outputs: dict[str, RequestOutput] = {}
        self._padded = self._chunked = False
        #: The drafter's top-2 logit margins, by request and by the length at which it drafted.
        self._margins: dict[tuple[str, int], list[float]] = {}
        # Reading logits back would break the capture of a CUDA graph.
        if llm._config.num_speculative_tokens and llm._config.device == "cpu":
            self._record_margins(llm._runner.drafter)

    def _record_margins(self, drafter: Any) -> None:
        sample = drafter._sample

        def recording(hidden: torch.Tensor, step: int, batch: Any, shape: Any) -> Any:
            top_two = drafter.model.compute_logits(hidden, step).topk(2).values.tolist()
            keys = zip(batch.request_ids, batch.num_tokens.tolist(), strict=False)
            for key, (best, second) in zip(keys, top_two, strict=False):
                self._margins[key] = [*self._margins.get(key, [])[:step], best - second]
            return sample(hidden, step, batch, shape)

        drafter._sample = recording

    def _margins_of(self, name: str) -> list[float]:
        output = self._outputs[name]
        return self._margins.get((name, len(output.prompt_token_ids) + len(output.token_ids)), [])

    def add(
        self, name: str, prompt: Sequence[int], max_tokens: int, params: Params, script: list[int]
    ) -> None:
        sampling = sampling_params(params, max_tokens)
        try:
            self._outputs[name] = self._llm.add_request(name, prompt, sampling, draft_script=script)
        except RequestError as error:
            raise UnsupportedError(f"the engine's settings do not fit the law: {error}") from error

    def abort(self, name: str) -> None:
        self._llm.abort(name)

    def busy(self) -> bool:
        return self._llm.has_unfinished_requests()

    def step(self) -> Step:
        step = self._llm.step()
        self._padded |= bool(step.metadata and step.metadata.num_padded_rows)
        for request in step.requests:
            started = self._outputs[request.request_id].token_ids
            self._chunked |= not (request.is_decode or request.new_token_ids or started)
        request_steps = [
            RequestStep(
                request.request_id,
                request.draft_token_ids,
                request.num_accepted,
                request.new_token_ids,
                request.next_draft_token_ids,
                self._margins_of(request.request_id),
            )
            for request in step.requests
        ]
        return Step(request_steps, self._slots(step))

    def output(self, name: str) -> Output:
        output = self._outputs[name]
        return Output(
            list(output.token_ids),
            output.finish_reason,
            [_logprob(entry) for entry in output.logprobs],
            [_logprob(entry) for entry in output.draft_logprobs],
            output.num_drafted,
            output.num_accepted,
        )

    @torch.inference_mode()
    def poison(self) -> None:
        runner, block_size = self._llm._runner, self._llm._config.block_size
        batch, model_config = runner.batch, runner.model.config
        running = [
            request
            for request in self._llm._scheduler.running
            if request.request_id in batch.request_ids
        ]
        unused_slots: list[list[int]] = [[] for _ in model_config.groups]
        for request in running:
            # With async scheduling, only the device knows how many tokens are computed.
            computed = int(batch.num_computed[batch.request_ids.index(request.request_id)])
            for slots, blocks in zip(unused_slots, request.block_ids, strict=True):
                positions = range(computed, len(blocks) * block_size)
                slots += [
                    blocks[position // block_size] * block_size + position % block_size
                    for position in positions
                ]
        layers = (*model_config.layers, *model_config.mtp_layers)
        for layer, keys, values in zip(
            layers, runner.cache.keys, runner.cache.values, strict=False
        ):
            slots = unused_slots[model_config.groups.index(layer.group)]
            keys[slots] = values[slots] = torch.nan
        # Unused rows get a copy of a live row, which does the most harm if they are run by mistake.
        for field in vars(batch).values():
            if isinstance(field, torch.Tensor) and 0 < batch.num_reqs < len(field):
                field[batch.num_reqs :] = field[0].clone()
        batch.num_computed[batch.num_reqs :] = 0

    def held_blocks(self) -> int:
        pools = self._llm._scheduler.blocks.pools
        return sum(self._llm._config.num_blocks - len(pool.free) for pool in pools)

    def effective_features(self) -> dict[str, int]:
        config, outputs = self._llm._config, self._outputs.values()
        return {
            "drafts": config.num_speculative_tokens,
            "async_scheduling": int(config.async_scheduling),
            "reorder": int(config.reorder),
            "graph_padding": int(self._padded),
            "chunked_prefill": int(self._chunked),
            "prefix_cache": int(any(output.num_cached_tokens for output in outputs)),
            "preemption": int(any(output.num_preemptions for output in outputs)),
        }

    def _slots(self, step: StepOutput) -> list[Slots]:
        """Read from the step's attention metadata which KV slots each request writes and reads."""
        if step.metadata is None:
            return []
        block_size, starts = self._llm._config.block_size, step.metadata.query_start_loc
        groups = []
        for group in step.metadata.groups:
            written, held = {}, {}
            for row, name in enumerate(step.metadata.request_ids):
                written[name] = group.slot_mapping[starts[row] : starts[row + 1]]
                blocks = group.block_table[row]
                earlier = range(
                    min(group.seq_lens[row] - len(written[name]), len(blocks) * block_size)
                )
                held[name] = [
                    blocks[position // block_size] * block_size + position % block_size
                    for position in earlier
                    if blocks[position // block_size] != NULL_BLOCK
                ]
            groups.append(Slots(written, held))
        return groups


def _logprob(entry: "mtpref._outputs.Logprob") -> Logprob:
    return Logprob(entry.token_id, entry.logprob, entry.rank, (*entry.top,), (*entry.top.values(),))
