"""The `batch` law's driver for the v2 runner, in which a request keeps its row.

Each step maps its requests to their rows. The driver sends the runner the outputs that a scheduler
would send, and observes the inputs and the samples of the next step.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from vllm.lora.request import LoRARequest
from vllm.sampling_params import SamplingParams
from vllm.v1.core.sched.output import SchedulerOutput

from mtpcheck._internal.scenarios.batch import Op
from mtpcheck._internal.worker.engines.protocol import Array, BatchDriver, BatchLayout
from mtpcheck._internal.worker.engines.request_values import Values
from mtpcheck._internal.worker.engines.tiny_config import DRAFT_TOKENS
from mtpcheck._internal.worker.engines.vllm.host import gpu_errors_as_unsupported
from mtpcheck._internal.worker.engines.vllm.layers import BASIC_LAYERS
from mtpcheck._internal.worker.engines.vllm.standalone_runner import (
    StandaloneRunners,
    new_request,
    run_until_attention,
)

#: The runner's attributes that keep state for each row.
_HOLDERS = ("req_states", "sampler", "block_tables", "lora_state", "prompt_logprobs_worker")


@dataclass
class _Request:
    values: Values
    #: How many tokens the request has before its first step.
    tokens: int
    decodes: bool = False


class V2BatchDriver(BatchDriver):
    layout = BatchLayout(
        slot_map_field="req_id_to_index",
        scratch_fields={"*._uva_bufs*": "buffers that take turns to carry writes to the device"},
        rows_stay=True,
    )

    def __init__(self, factory: StandaloneRunners) -> None:
        self._factory, self._config = factory, cache(factory.configure)

    def reset(self, reorder: bool, capacity: int) -> None:
        self._runner = self._factory.runner(self._config(capacity))
        self._factory.set_layers(self._runner, [BASIC_LAYERS["full"]] * 2, drafter=1)
        #: In the scheduler's order.
        self._requests: dict[str, _Request] = {}

    def holders(self) -> Mapping[str, object]:
        return {name: getattr(self._runner, name) for name in _HOLDERS}

    def slots(self) -> Mapping[str, int]:
        return dict(self._runner.req_states.req_id_to_index)

    def rows(self) -> int:
        return int(self._runner.max_num_reqs)

    def enter(self, op: Op, number: int) -> None:
        values, schedule = Values(number), SchedulerOutput.make_empty()
        tokens = [*values.prompt, *values.output] if op.kind == "resume" else list(values.prompt)
        lora = None if op.plain else LoRARequest(op.request, values.seed, f"lora-{op.request}")
        params, blocks = _sampling_params(values, op.plain), (values.blocks, values.blocks[::-1])
        schedule.scheduled_new_reqs.append(
            new_request(
                op.request,
                values.prompt,
                params,
                blocks,
                prefill_token_ids=tokens,
                lora_request=lora,
            )
        )
        self._requests[op.request] = _Request(values, len(tokens))
        self._update_runner(schedule)
        if op.phase == "decode":
            self.advance(op.request)

    @torch.inference_mode()
    def advance(self, request: str) -> None:
        """Do what the runner does after a prefill, and send the scheduler's next update."""
        runner, state = self._runner, self._requests[request]

        def tensor(*values: Any, dtype: torch.dtype = torch.int32) -> torch.Tensor:
            return torch.tensor(values, dtype=dtype, device=runner.device)

        row = tensor(self.slots()[request], dtype=torch.int64)
        sampled = tensor([state.values.token + 4], dtype=torch.int64)
        runner.postprocess_sampled(row, sampled, tensor(1), tensor(0), tensor(0, state.tokens))
        runner.req_states.draft_tokens[row] = tensor(state.values.drafts, dtype=torch.int64)
        state.decodes, schedule = True, SchedulerOutput.make_empty()
        cached = schedule.scheduled_cached_reqs
        cached.req_ids, cached.num_computed_tokens = [request], [state.tokens]
        cached.new_block_ids, cached.num_output_tokens = [None], [1]
        self._update_runner(schedule)

    def leave(self, op: Op) -> None:
        schedule = SchedulerOutput.make_empty()
        if op.kind == "preempt":
            schedule.preempted_req_ids = {op.request}
        else:
            schedule.finished_req_ids = {op.request}
        del self._requests[op.request]
        self._update_runner(schedule)

    def condense(self) -> None:
        """Do nothing, as a free row stays where it is until a request takes it."""

    def reorder(self) -> None:
        """Reverse the scheduler's order. The runner itself sorts the requests in each step."""
        self._requests = dict(reversed(self._requests.items()))

    def swap(self, first: int, second: int) -> None:
        """Swap two requests in the scheduler's order. Their rows do not change."""
        names = {row: name for name, row in self.slots().items()}
        swapped = {names[first]: names[second], names[second]: names[first]}
        order = [swapped.get(name, name) for name in self._requests]
        self._requests = {name: self._requests[name] for name in order}

    @torch.inference_mode()
    @gpu_errors_as_unsupported()
    def effects(self) -> Mapping[str, Mapping[str, Array]]:
        runner, schedule = self._runner, SchedulerOutput.make_empty()
        for name, state in self._requests.items():
            schedule.num_scheduled_tokens[name] = (
                1 + DRAFT_TOKENS if state.decodes else state.tokens
            )
            if state.decodes:
                schedule.scheduled_spec_decode_tokens[name] = [-1] * DRAFT_TOKENS
        schedule.total_num_scheduled_tokens = sum(schedule.num_scheduled_tokens.values())
        with self._factory.current(runner.vllm_config):
            arguments = run_until_attention(runner, schedule)
        batch = arguments["input_batch"]
        # These logits depend on the token alone, and differ by too much for rounding to matter.
        input_tokens = batch.input_ids[batch.logits_indices, None]
        logits = (
            (input_tokens * 7 + torch.arange(runner.vocab_size, device=runner.device) * 37)
            % 131
            / 16
        )
        verifier, processed_logits = runner.rejection_sampler, list[torch.Tensor]()
        apply = runner.sampler.apply_sampling_params

        def apply_and_record(*args: Any, **kwargs: Any) -> torch.Tensor:
            processed_logits.append(apply(*args, **kwargs))
            return processed_logits[-1]

        runner.sampler.apply_sampling_params = apply_and_record
        try:
            output = verifier(logits, batch, None)
        finally:
            del runner.sampler.apply_sampling_params
        effects = {}
        for row, name in enumerate(batch.req_ids):
            tokens = slice(*batch.query_start_loc[row : row + 2].tolist())
            blocks = len(self._requests[name].values.blocks)
            tensors = {
                "input_ids": batch.input_ids[tokens],
                "positions": batch.positions[tokens],
                "seq_lens": batch.seq_lens[row],
                "block_tables": torch.stack(
                    [table[row, :blocks] for table in arguments["block_tables"]]
                ),
                "slot_mappings": arguments["slot_mappings"][:, tokens],
                "logits": processed_logits[0][slice(*batch.cu_num_logits[row : row + 2].tolist())],
                "sampled_token_ids": output.sampled_token_ids[row, : output.num_sampled[row]],
            }
            effects[name] = {key: value.numpy(force=True).copy() for key, value in tensors.items()}
        return effects

    @gpu_errors_as_unsupported()
    def _update_runner(self, schedule: Any) -> None:
        """Run a step with no tokens, which only updates the runner's request state."""
        with self._factory.current(self._runner.vllm_config):
            self._runner.execute_model(schedule)


def _sampling_params(values: Values, plain: bool) -> Any:
    if plain:
        return SamplingParams(temperature=0, seed=0)
    params = SamplingParams(
        temperature=values.fraction,
        top_p=1 - values.fraction / 8,
        top_k=values.count + 4,
        min_p=values.fraction / 64,
        frequency_penalty=values.fraction,
        presence_penalty=values.fraction,
        repetition_penalty=1 + values.fraction,
        logit_bias={values.token + 1: values.fraction * 8},
        seed=values.seed,
        logprobs=values.count,
        prompt_logprobs=values.count,
        min_tokens=values.count + len(values.output),
        max_tokens=values.max_tokens,
        stop_token_ids=[values.token + 2],
        allowed_token_ids=list(range(values.token, values.token + 14)),
    )
    params._bad_words_token_ids = [[values.token + 3]]  # A tokenizer would normally fill this in.
    return params
