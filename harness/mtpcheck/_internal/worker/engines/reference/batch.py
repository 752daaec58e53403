"""Drives the reference engine's persistent batch, and the recovery of its outputs' order."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from mtpcheck._internal.scenarios.batch import Op
from mtpcheck._internal.scenarios.capabilities import BatchCapabilities
from mtpcheck._internal.worker.engines.definitions import find
from mtpcheck._internal.worker.engines.protocol import Array, BatchDriver, BatchLayout, Recovered
from mtpcheck._internal.worker.engines.request_values import Values
from mtpcheck._internal.worker.engines.tiny_config import DRAFT_TOKENS, VOCAB_SIZE
from mtpref import LLM, SamplingParams
from mtpref.engine._batch import PersistentBatch
from mtpref.engine._request import Request
from mtpref.engine._sampler_output import LogprobsTensors, SamplerOutput

_recover = find("mtpref.engine._recovery", "recover_batch_index", "output", "batch_index")
_MAX_LEN = 24
#: For each field of `LogprobsTensors`, the array of the law that goes into it.
_LOGPROB_SOURCES = {
    "token_ids": "logprob_ids",
    "logprobs": "logprobs",
    "ranks": "ranks",
    "offsets": "offsets",
}


class ReferenceBatch(BatchDriver):
    capabilities = BatchCapabilities(has_recovery=True)
    layout = BatchLayout(
        slot_map_field="request_ids",
        scratch_fields={
            "batch_index": "each step writes it anew, and recovery is judged in its place"
        },
        condenses_by_swapping=True,
    )
    recovery = staticmethod(_recover)

    def __init__(self, llm: LLM) -> None:
        self._kernels = llm._runner.kernels
        self._config = replace(
            llm._config, max_model_len=_MAX_LEN, block_size=8, num_speculative_tokens=DRAFT_TOKENS
        )

    def reset(self, reorder: bool, capacity: int) -> None:
        config = replace(self._config, max_num_seqs=capacity)
        self._batch = PersistentBatch(config, VOCAB_SIZE, num_groups=2)
        self._reorders = reorder
        self._decoding: set[str] = set()
        self._scheduler_order: list[str] = []

    def holders(self) -> Mapping[str, object]:
        return {"": self._batch}

    def slots(self) -> Mapping[str, int]:
        return {name: row for row, name in enumerate(self._batch.request_ids) if name is not None}

    def rows(self) -> int:
        return self._batch.num_reqs

    def enter(self, op: Op, number: int) -> None:
        values = Values(number)
        params = _sampling_params(values, op.plain)
        script = [] if op.plain else values.drafts
        request = Request(
            op.request, values.prompt, params, seed=values.seed, max_model_len=_MAX_LEN,
            draft_script=script,
        )  # fmt: skip
        if op.kind == "resume":
            request.token_ids += values.output
        self._batch.set_blocks(self._batch.add(request), [values.blocks, values.blocks[::-1]])
        if op.phase == "decode":
            self.advance(op.request)

    def advance(self, request: str) -> None:
        row = self.slots()[request]
        self._batch.num_computed[row] = self._batch.num_tokens[row] - 1
        self._decoding.add(request)

    def leave(self, op: Op) -> None:
        self._batch.remove(op.request)
        self._decoding.discard(op.request)

    def condense(self) -> None:
        self._batch.condense()
        self._scheduler_order = self._batch.mark_order()

    def reorder(self) -> None:
        self.condense()
        if self._reorders:
            self._batch.reorder(self._decoding)

    def swap(self, first: int, second: int) -> None:
        if set(self._scheduler_order) != set(self.slots()):
            self.condense()
        self._batch.swap(first, second)

    def positions(self) -> Mapping[str, int]:
        return {name: position for position, name in enumerate(self._scheduler_order)}

    def recover(self, outputs: Mapping[str, Array]) -> Sequence[Recovered]:
        device = self._config.device
        tensors = {name: torch.from_numpy(array).to(device) for name, array in outputs.items()}
        tensors["offsets"] = tensors["offsets"].long()
        logprobs = None
        if "logprobs" in outputs:
            logprobs = LogprobsTensors(
                **{name: tensors[source] for name, source in _LOGPROB_SOURCES.items()}
            )
        output = _recover(
            SamplerOutput(tensors["tokens"], logprobs),
            self._batch.batch_index[: self.rows()],
            self._reorders,
            self._kernels,
        )
        recovered = [Recovered("token_ids", "tokens", output.token_ids)]
        if logprobs:
            for name, source in _LOGPROB_SOURCES.items():
                value = getattr(output.logprobs, name, None)
                recovered.append(Recovered(f"logprobs.{name}", source, value))
        return recovered


def _sampling_params(values: Values, plain: bool) -> SamplingParams:
    if plain:
        return SamplingParams(temperature=0)
    return SamplingParams(
        temperature=values.fraction,
        top_k=values.count,
        top_p=values.fraction,
        min_p=values.fraction,
        repetition_penalty=1 + values.fraction,
        presence_penalty=values.fraction,
        frequency_penalty=values.fraction,
        logit_bias={values.token: 1.0},
        min_tokens=values.count,
        max_tokens=values.max_tokens,
        stop_token_ids=[values.token],
    )
