"""Reads what a step did for each request from the runner's tensors, around its two samplers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import paddle

from mtpcheck._internal.results.outputs import NO_TOKEN, Slots
from mtpcheck._internal.worker.engines.fastdeploy.engine import Engine
from mtpcheck._internal.worker.engines.fastdeploy.operators.tensors import copied

_GARBAGE = 1e3  # finite, as kernels multiply what they have masked by 0


@dataclass
class Work:
    """What the device did for one request."""

    verified: list[int] = field(default_factory=list)
    accepted: int = 0
    prefill: bool = False
    proposed: list[int] = field(default_factory=list)
    logit_margins: list[float] = field(default_factory=list)


class Observer:
    def __init__(self, engine: Engine) -> None:
        self._runner, self._scheduler = engine.runner, engine.scheduler
        self._block_size = engine.runner.cache_config.block_size
        self._work: dict[str, Work] = {}
        self._slots: list[Slots] = []
        self._rows: dict[int, Any] = {}
        self._runner.sampler.register_forward_post_hook(self._after_target)
        if self._runner.proposer:
            self._runner.proposer.sampler.register_forward_pre_hook(self._before_draft)

    def take(self, scripts: Mapping[str, list[int]]) -> tuple[dict[str, Work], list[Slots]]:
        """The step that has just run. Scripted drafts replace the drafter's for the next."""
        work, slots = self._work, self._slots
        self._work, self._slots = {}, []
        if work and self._runner.proposer:
            batch = self._runner.share_inputs
            drafts, done = batch["draft_tokens"].tolist(), self._vector(batch, "step_idx")
            going = zip(
                *(self._vector(batch, n) for n in ("stop_flags", "is_block_step")), strict=True
            )
            for row, (stopped, paused) in enumerate(going):
                if row not in self._rows or (stopped and not paused):
                    continue
                name = self._rows[row].request_id
                proposed = [token for token in drafts[row][1:] if token != NO_TOKEN]
                for place, token in enumerate(scripts[name][done[row] :][: len(proposed)]):
                    if token != NO_TOKEN:
                        proposed[place] = token
                        batch["draft_tokens"][row, place + 1] = token
                        batch["step_draft_tokens"][row, place + 1] = token
                work[name].proposed = proposed
        return work, slots

    def poison(self) -> None:
        """Fill every slot past a running request's accepted tokens, in both KV caches."""
        batch, size = self._runner.share_inputs, self._block_size
        cached, stopped = (self._vector(batch, n) for n in ("seq_lens_decoder", "stop_flags"))
        dead = [
            block * size + offset
            for row, table in enumerate(batch["block_tables"].tolist())
            if cached[row] and not stopped[row]
            for number, block in enumerate(table)
            if block >= 0
            for offset in range(max(cached[row] - number * size, 0), size)
        ]
        if dead:
            drafter = self._runner.proposer.model_inputs["caches"] if self._runner.proposer else []
            for cache in (*batch["caches"], *drafter):
                mask = np.zeros(len(cache) * size, bool)
                mask[dead] = True
                cache.masked_fill_(paddle.to_tensor(mask.reshape(-1, 1, size, 1)), _GARBAGE)

    def _after_target(self, *call: object) -> None:
        batch = self._runner.share_inputs
        lengths, prefill = (self._vector(batch, f"seq_lens_{n}") for n in ("this_time", "encoder"))
        seats = self._scheduler.tasks_list
        self._rows = {
            row: seats[seat]
            for row, seat in batch.index_to_batch_id.items()
            if row < len(lengths) and lengths[row] and seats[seat] is not None
        }
        tokens, starts = (self._vector(batch, n) for n in ("ids_remove_padding", "cu_seqlens_q"))
        counts = self._vector(batch, "accept_num") if self._runner.proposer else None
        for row, request in self._rows.items():
            work = self._work[request.request_id] = Work(prefill=prefill[row] > 0)
            if counts and not prefill[row]:
                work.verified = tokens[starts[row] + 1 : starts[row + 1]]
                work.accepted = counts[row] - 1
        self._slots.append(self._slots_of(batch))

    def _before_draft(self, sampler: object, arguments: tuple[Any, ...]) -> None:
        batch = self._runner.proposer.model_inputs
        best = np.sort(copied(arguments[0]))[:, -2:]
        rows = np.flatnonzero(self._vector(batch, "seq_lens_this_time"))
        for row, (second, first) in zip(rows.tolist(), best.tolist(), strict=False):
            if row in self._rows:
                self._work[self._rows[row].request_id].logit_margins.append(first - second)
        self._slots.append(self._slots_of(batch))

    def _slots_of(self, batch: Any) -> Slots:
        """Blocks in the prefix cache are left out: requests write them again, and at once."""
        lengths, cached = (self._vector(batch, f"seq_lens_{n}") for n in ("this_time", "decoder"))
        tables, size = copied(batch["block_tables"]), self._block_size
        written, held = {}, {}
        for row, request in self._rows.items():
            places = np.arange(request.num_cached_blocks * size, cached[row] + lengths[row])
            places = places[places < tables.shape[1] * size]
            slots = tables[row, places // size] * size + places % size
            written[request.request_id] = slots[(slots >= 0) & (places >= cached[row])].tolist()
            held[request.request_id] = slots[(slots >= 0) & (places < cached[row])].tolist()
        return Slots(written, held)

    @staticmethod
    def _vector(batch: Any, name: str) -> list[int]:
        values: list[int] = batch[name].numpy().ravel().tolist()
        return values
