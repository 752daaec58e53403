"""The `batch` law's driver for the v1 runner, whose `InputBatch` moves requests between rows."""

from collections.abc import Mapping
from typing import Any

import torch
from vllm.lora.request import LoRARequest
from vllm.sampling_params import SamplingParams
from vllm.v1.attention.backends.utils import reorder_batch_to_split_decodes_and_prefills
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.sample.logits_processor import build_logitsprocs
from vllm.v1.worker.gpu_input_batch import CachedRequestState

from mtpcheck._internal.scenarios.batch import Op
from mtpcheck._internal.worker.engines.definitions import find
from mtpcheck._internal.worker.engines.protocol import BatchDriver, BatchLayout
from mtpcheck._internal.worker.engines.reflection import call_with
from mtpcheck._internal.worker.engines.request_values import Values
from mtpcheck._internal.worker.engines.tiny_config import DRAFT_TOKENS, MAX_LEN, VOCAB_SIZE
from mtpcheck._internal.worker.engines.vllm.standalone_runner import StandaloneRunners

_BLOCK_SIZES = [16, 32]  # one for each of two KV cache groups


class V1BatchDriver(BatchDriver):
    """Drives an `InputBatch` directly, and reorders it with vLLM's own function."""

    layout = BatchLayout(
        slot_map_field="req_id_to_index",
        scratch_fields={"logits_processing_needs_token_ids": "only pooling requests set it"},
    )

    def __init__(self, factory: StandaloneRunners) -> None:
        self._config, self._device = factory.config, factory.device

    def reset(self, reorder: bool, capacity: int) -> None:
        self._reorders = reorder
        self._requests: dict[str, tuple[Any, Values]] = {}
        processors = call_with(
            build_logitsprocs,
            vllm_config=self._config,
            device=self._device,
            is_pin_memory=False,
            is_pooling_model=False,
        )
        self._batch = call_with(
            find(CachedRequestState.__module__, "InputBatch"),  # Other runners have one too.
            max_num_reqs=capacity,
            max_model_len=MAX_LEN,
            max_num_batched_tokens=256,
            device=self._device,
            pin_memory=False,
            vocab_size=VOCAB_SIZE,
            block_sizes=_BLOCK_SIZES,
            kernel_block_sizes=_BLOCK_SIZES,
            max_num_blocks_per_req=[MAX_LEN // size for size in _BLOCK_SIZES],
            logitsprocs=processors,
            num_spec_tokens=DRAFT_TOKENS,
            is_spec_decode=True,
            use_replayssm=True,
        )

    def holders(self) -> Mapping[str, object]:
        return {"": self._batch}

    def slots(self) -> Mapping[str, int]:
        return dict(self._batch.req_id_to_index)

    def rows(self) -> int:
        return int(self._batch.num_reqs)

    def enter(self, op: Op, number: int) -> None:
        values = Values(number)
        request = CachedRequestState(
            req_id=op.request,
            prompt_token_ids=values.prompt,
            mm_features=[],
            sampling_params=_sampling_params(values, op.plain),
            generator=None if op.plain else torch.Generator().manual_seed(values.seed),
            block_ids=(values.blocks, values.blocks[::-1]),
            num_computed_tokens=0,
            output_token_ids=values.output if op.kind == "resume" else [],
        )
        if not op.plain:
            request.lora_request = LoRARequest(op.request, values.seed, f"lora-{op.request}")
            request.prompt_embeds = torch.full((len(values.prompt), 2), float(number))
            request.prompt_is_token_ids = [i != number % 3 for i in range(len(values.prompt))]
        self._requests[op.request] = request, values
        self._batch.add_request(request)
        if op.phase == "decode":
            self.advance(op.request)

    def advance(self, request: str) -> None:
        """Update the batch as the runner does when a request's prefill is done."""
        state, values = self._requests[request]
        state.num_computed_tokens = state.num_tokens
        self._batch.num_computed_tokens_cpu[self.slots()[request]] = state.num_computed_tokens
        self._batch.update_req_spec_token_ids(state, {request: values.drafts})

    def leave(self, op: Op) -> None:
        self._batch.remove_request(op.request)
        del self._requests[op.request]

    def condense(self) -> None:
        self._batch.condense()

    def reorder(self) -> None:
        if not self._reorders:
            return
        schedule = SchedulerOutput.make_empty()
        for name, (state, _) in self._requests.items():
            decodes = state.num_computed_tokens > 0
            schedule.num_scheduled_tokens[name] = 1 + DRAFT_TOKENS if decodes else state.num_tokens
        reorder_batch_to_split_decodes_and_prefills(
            self._batch, schedule, decode_threshold=1 + DRAFT_TOKENS
        )

    def swap(self, first: int, second: int) -> None:
        self._batch.swap_states(first, second)

    def settle(self) -> None:
        self._batch.refresh_metadata()
        self._batch.block_table.commit_block_table(self.rows())


def _sampling_params(values: Values, plain: bool) -> Any:
    if plain:
        return SamplingParams(temperature=0)
    params = SamplingParams(
        temperature=values.fraction,
        top_p=values.fraction,
        top_k=values.count,
        frequency_penalty=values.fraction,
        presence_penalty=values.fraction,
        repetition_penalty=1 + values.fraction,
        seed=values.seed,
        logprobs=values.count,
        min_tokens=values.count + len(values.output),
        max_tokens=values.max_tokens,
        stop_token_ids=[values.token],
        allowed_token_ids=[values.token],
    )
    params._bad_words_token_ids = [[values.token]]  # A tokenizer would normally fill this in.
    return params
