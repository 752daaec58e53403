"""Reads what a step did for each request from the model runner's tensors.

FastDeploy's results hold only the emitted tokens. The drafts, the number accepted and the KV slots
are read by hooks that run after the target's sampler and before the drafter's.
"""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import paddle

from mtpcheck._internal.results.outputs import NO_TOKEN, Slots
from mtpcheck._internal.worker.engines.fastdeploy.drafting import Drafting
from mtpcheck._internal.worker.engines.fastdeploy.engine import Engine
from mtpcheck._internal.worker.engines.fastdeploy.operators.tensors import copied
from mtpcheck._internal.worker.engines.fastdeploy.runner import drafter_batch

#: It is finite, because kernels mask values by multiplying them by 0, which would keep a NaN.
_GARBAGE = 1e3


@dataclass
class ObservedStep:
    """What one step did for one request. The fields are those of `RequestStep`."""

    verified: list[int] = field(default_factory=list)
    accepted: int = 0
    prefill: bool = False
    proposed: list[int] = field(default_factory=list)
    logit_margins: list[float] = field(default_factory=list)


class Observer:
    """Watches one engine's steps. It also writes scripted drafts and garbage into its tensors."""

    def __init__(self, engine: Engine, drafting: Drafting) -> None:
        self._count_varies = drafting.looks_up
        self._runner, self._scheduler = engine.runner, engine.scheduler
        self._block_size = engine.runner.cache_config.block_size
        self._observed: dict[str, ObservedStep] = {}
        self._slots: list[Slots] = []
        self._request_by_row: dict[int, Any] = {}
        self._runner.sampler.register_forward_post_hook(self._after_target)
        if drafter_batch(self._runner) is not None:
            self._runner.proposer.sampler.register_forward_pre_hook(self._before_draft)

    def take(self, scripts: Mapping[str, list[int]]) -> tuple[dict[str, ObservedStep], list[Slots]]:
        """Return what the last step did for each request, and the KV slots of each forward pass.

        Where a request's script has a token, that token replaces the drafter's for the next step.
        """
        observed, slots = self._observed, self._slots
        self._observed, self._slots = {}, []
        if observed and self._runner.proposer:
            batch = self._runner.share_inputs
            drafts, generated = batch["draft_tokens"].tolist(), self._vector(batch, "step_idx")
            stop_flags = self._vector(batch, "stop_flags")
            pause_flags = self._vector(batch, "is_block_step")
            for row, (stopped, paused) in enumerate(zip(stop_flags, pause_flags, strict=True)):
                if row not in self._request_by_row or (stopped and not paused):
                    continue
                name = self._request_by_row[row].request_id
                proposed = [token for token in drafts[row][1:] if token != NO_TOKEN]
                if self._count_varies:  # The rest of the row holds earlier drafts.
                    lengths = "step_seq_lens_this_time" if paused else "seq_lens_this_time"
                    proposed = drafts[row][1 : self._vector(batch, lengths)[row]]
                for index, token in enumerate(scripts[name][generated[row] :][: len(proposed)]):
                    if token != NO_TOKEN:
                        proposed[index] = token
                        batch["draft_tokens"][row, index + 1] = token
                        batch["step_draft_tokens"][row, index + 1] = token
                observed[name].proposed = proposed
        return observed, slots

    def poison(self) -> None:
        """Write garbage into each running request's unused slots, in both models' KV caches."""
        batch, block_size = self._runner.share_inputs, self._block_size
        cached = self._vector(batch, "seq_lens_decoder")
        stopped = self._vector(batch, "stop_flags")
        unused_slots = [
            block * block_size + offset
            for row, table in enumerate(batch["block_tables"].tolist())
            if cached[row] and not stopped[row]
            for number, block in enumerate(table)
            if block >= 0
            for offset in range(max(cached[row] - number * block_size, 0), block_size)
        ]
        if unused_slots:
            drafter = drafter_batch(self._runner)
            drafter_caches = [] if drafter is None else drafter["caches"]
            for cache in (*batch["caches"], *drafter_caches):
                mask = np.zeros(len(cache) * block_size, bool)
                mask[unused_slots] = True
                cache.masked_fill_(paddle.to_tensor(mask.reshape(-1, 1, block_size, 1)), _GARBAGE)

    def _after_target(self, *call: object) -> None:
        """Record which request is in each row, and how many of its drafts were accepted."""
        batch = self._runner.share_inputs
        lengths = self._vector(batch, "seq_lens_this_time")
        prefill = self._vector(batch, "seq_lens_encoder")
        tasks = self._scheduler.tasks_list
        # A batch that never reorders has no map, as each request is in the row of its position.
        positions = getattr(batch, "index_to_batch_id", {row: row for row in range(len(tasks))})
        self._request_by_row = {
            row: tasks[position]
            for row, position in positions.items()
            if row < len(lengths) and lengths[row] and tasks[position] is not None
        }
        tokens = self._vector(batch, "ids_remove_padding")
        starts = self._vector(batch, "cu_seqlens_q")
        emitted_counts = self._vector(batch, "accept_num") if self._runner.proposer else None
        for row, request in self._request_by_row.items():
            step = self._observed[request.request_id] = ObservedStep(prefill=prefill[row] > 0)
            # A row that has stopped may run once more, and then emits nothing.
            if emitted_counts and emitted_counts[row] and not prefill[row]:
                step.verified = tokens[starts[row] + 1 : starts[row + 1]]
                step.accepted = emitted_counts[row] - 1
        self._slots.append(self._slots_of(batch))

    def _before_draft(self, sampler: object, arguments: tuple[Any, ...]) -> None:
        """Record by how much the drafter's best logit leads its second best, for each request."""
        batch = self._runner.proposer.model_inputs
        top_two = np.sort(copied(arguments[0]))[:, -2:]
        lengths = np.array(self._vector(batch, "seq_lens_this_time"))
        rows = np.flatnonzero(lengths)
        if _has_logits_for_each_token(self._runner.proposer):
            is_prefill = np.array(self._vector(batch, "seq_lens_encoder"))[rows] > 0
            last_tokens = np.where(is_prefill, 1, lengths[rows]).cumsum() - 1
            top_two = top_two[last_tokens[last_tokens < len(top_two)]]
        for row, (second, first) in zip(rows.tolist(), top_two.tolist(), strict=False):
            if row in self._request_by_row:
                name = self._request_by_row[row].request_id
                self._observed[name].logit_margins.append(first - second)
        self._slots.append(self._slots_of(batch))

    def _slots_of(self, batch: Any) -> Slots:
        """Return the KV slots that each request writes in this pass, and those it already holds.

        Blocks in the prefix cache are left out, because requests do write them again, and several
        may do so in the same step.
        """
        lengths = self._vector(batch, "seq_lens_this_time")
        cached = self._vector(batch, "seq_lens_decoder")
        tables, block_size = copied(batch["block_tables"]), self._block_size
        written, held = {}, {}
        for row, request in self._request_by_row.items():
            if row >= len(lengths):  # The drafter has lost this row, which its drafts will show.
                continue
            positions = np.arange(
                request.num_cached_blocks * block_size, cached[row] + lengths[row]
            )
            positions = positions[positions < tables.shape[1] * block_size]
            slots = tables[row, positions // block_size] * block_size + positions % block_size
            written[request.request_id] = slots[(slots >= 0) & (positions >= cached[row])].tolist()
            held[request.request_id] = slots[(slots >= 0) & (positions < cached[row])].tolist()
        return Slots(written, held)

    @staticmethod
    def _vector(batch: Any, name: str) -> list[int]:
        values: list[int] = batch[name].numpy().ravel().tolist()
        return values


def _has_logits_for_each_token(proposer: Any) -> bool:
    """Say whether the drafter computes logits for all of a decode's tokens, as the target does.

    It does if it picks its hidden states with the target's operator. Otherwise it computes logits
    only for each row's last token.
    """
    propose = getattr(proposer, "_propose", None)
    return propose is not None and "rebuild_padding" in inspect.unwrap(propose).__code__.co_names
