"""Drives the reference engine's own batch, drafter and verifier on a toy model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.scenarios.sampling_capabilities import SamplingCapabilities
from mtpcheck._internal.worker.engines.protocol import Array
from mtpcheck._internal.worker.engines.reference.params import sampling_params
from mtpcheck._internal.worker.engines.toy_sampling import SamplingDriver, ToyModel
from mtpref import LLM
from mtpref.engine._batch import PersistentBatch
from mtpref.engine._drafter import Drafter
from mtpref.engine._request import Request
from mtpref.engine._shape import Features, StepShape
from mtpref.engine._verifier import commit, verify


class _TableModel:
    """Stands in for a model. Its hidden state is the last token, which picks the logits."""

    def __init__(self, model: ToyModel, role: str) -> None:
        self._model, self._role, self._logits = model, role, model.logits(role)

    def compute_logits(self, hidden: Tensor, step: int = 0) -> Tensor:
        model = self._model
        rows = model.checked_inputs(self._role, hidden.numpy(force=True), model.vocab_size)
        return torch.from_numpy(self._logits[rows]).to(hidden.device)


class ReferenceSampling(SamplingDriver):
    capabilities = SamplingCapabilities(has_wide_vocabulary=True)

    def __init__(self, llm: LLM) -> None:
        self._config, self._kernels = llm._config, llm._runner.kernels

    @torch.inference_mode()
    def sample(
        self,
        model: ToyModel,
        prompts: Sequence[Sequence[int]],
        rows: Sequence[Params],
        drafts: int,
        rounds: int,
    ) -> Array:
        width = drafts + 1
        length = max(map(len, prompts)) + rounds * width
        config = replace(
            self._config,
            num_speculative_tokens=drafts,
            max_num_seqs=len(rows),
            max_model_len=length,
        )
        batch = PersistentBatch(config, model.vocab_size, num_groups=1)
        params = [sampling_params(row, rounds * width) for row in rows]
        for number, (prompt, row_params) in enumerate(zip(prompts, params, strict=True)):
            seed = row_params.seed or 0
            batch.add(Request(str(number), prompt, row_params, seed=seed, max_model_len=length))
        shape = StepShape(
            len(rows), len(rows) * width, len(rows), width, length, Features.of(params)
        )
        target = _TableModel(model, "target")
        table: Any = _TableModel(model, "drafter")
        unused: Any = None  # Sampling a draft needs no metadata builder and no KV cache.
        drafter = Drafter(table, unused, unused, num_drafts=drafts)
        batch.num_computed.copy_(batch.num_tokens - 1)
        batch.query_lens.fill_(width)
        sampled = []
        for _ in range(rounds):
            tokens = [batch.token_ids.gather(1, batch.num_tokens[:, None] - 1)[:, 0]]
            for step in range(drafts):
                tokens.append(drafter._sample(tokens[-1], step, batch, shape))
            logits = target.compute_logits(torch.stack(tokens, dim=1))
            verdict = verify(logits, batch, shape, self._kernels)
            commit(verdict, batch)
            sampled.append(verdict.output.token_ids)
        return torch.stack(sampled, dim=1).numpy(force=True)
