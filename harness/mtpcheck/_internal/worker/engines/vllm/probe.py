"""Watches a model runner at work: what it ran, and what it drafted. It can replace drafts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from mtpcheck._internal.results.outputs import NO_TOKEN
from mtpcheck._internal.worker.engines.reflection import parameters_of


@dataclass
class Row:
    """One request in one run of the model."""

    tokens: list[int]
    positions: list[int]
    slots: list[list[int]]  # by KV group
    drafts: int  # how many of the last tokens are drafts
    sampled: int = 0
    proposed: list[int] = field(default_factory=list)
    logit_margins: list[float] = field(default_factory=list)
    filler: bool = False

    @property
    def computed(self) -> int:
        """How many of the request's tokens are in the KV cache for good."""
        return self.positions[-1] - self.drafts + max(self.sampled, 1)


@dataclass
class Pass:
    rows: dict[str, Row]
    padded: bool


def around(owner: Any, name: str, after: Callable[..., Any]) -> None:
    """Have `after(result, arguments)` see each call of a method. It gives the call's result."""
    method = getattr(owner, name)
    names = parameters_of(method)

    def watched(*args: Any, **kwargs: Any) -> Any:
        return after(method(*args, **kwargs), dict(zip(names, args, strict=False)) | kwargs)

    setattr(owner, name, watched)


class Probe(ABC):
    def __init__(self, runner: Any, on_pass: Callable[[Any, Pass], None]) -> None:
        self.runner, self._on_pass = runner, on_pass
        self.last = Pass({}, padded=False)
        #: By request, what replaces the draft at each position. NO_TOKEN leaves it.
        self.scripts: dict[str, list[int]] = {}
        self._logits: list[torch.Tensor] = []
        around(runner, "execute_model", self._ran)
        if runner.speculative_config:
            around(self.drafter.model, "compute_logits", self._scored)
        self._attach()

    @property
    @abstractmethod
    def drafter(self) -> Any: ...

    @abstractmethod
    def _attach(self) -> None:
        """See to it that `_sampled` and `_proposed` are called."""

    @abstractmethod
    def _inputs(self) -> tuple[list[str], torch.Tensor, torch.Tensor, Mapping[str, torch.Tensor]]:
        """The requests in the order of their rows; tokens; positions; and each layer's slots."""

    def _ran(self, result: Any, arguments: Mapping[str, Any]) -> Any:
        schedule = arguments["scheduler_output"]
        if not schedule.total_num_scheduled_tokens:
            return result
        names, token_ids, position_ids, by_layer = self._inputs()
        tokens, positions = token_ids.tolist(), position_ids.tolist()
        groups = self.runner.kv_cache_config.kv_cache_groups
        slots = [by_layer[group.layer_names[0]].tolist() for group in groups]
        rows, start = {}, 0
        for name in names:
            span = slice(start, start := start + schedule.num_scheduled_tokens[name])
            drafts = len(schedule.scheduled_spec_decode_tokens.get(name, ()))
            rows[name] = Row(tokens[span], positions[span], [s[span] for s in slots], drafts)
        self.last = Pass(rows, padded=len(slots[0]) > start)
        self._logits.clear()
        self._on_pass(schedule, self.last)
        return result

    def _scored(self, logits: torch.Tensor, arguments: Mapping[str, Any]) -> torch.Tensor:
        self._logits.append(logits)
        return logits

    def _sampled(self, counts: torch.Tensor) -> None:
        for row, count in zip(self.last.rows.values(), counts.tolist(), strict=False):
            row.sampled = count

    def _proposed(self, drafts: torch.Tensor, arguments: Mapping[str, Any]) -> torch.Tensor:
        proposals = drafts.tolist()
        best = [logits.topk(2).values.tolist() for logits in self._logits]
        for number, (name, row) in enumerate(self.last.rows.items()):
            if not row.sampled:
                continue
            script = self.scripts.get(name, [])[row.computed + 1 :]
            for place, token in enumerate(script[: len(proposals[number])]):
                proposals[number][place] = proposals[number][place] if token == NO_TOKEN else token
            row.proposed, row.filler = proposals[number], False
            if len(best) == len(row.proposed):  # a CUDA graph does not show them
                row.logit_margins = [step[number][0] - step[number][1] for step in best]
        return drafts.new_tensor(proposals) if self.scripts else drafts


class _Older(Probe):
    @property
    def drafter(self) -> Any:
        return self.runner.drafter

    def _attach(self) -> None:
        around(self.runner, "_sample", self._after_sample)
        around(self.runner, "propose_draft_token_ids", self._proposed)

    def _inputs(self) -> tuple[list[str], torch.Tensor, torch.Tensor, Mapping[str, torch.Tensor]]:
        runner = self.runner
        slots = runner.execute_model_state.slot_mappings
        return runner.input_batch.req_ids, runner.input_ids.gpu, runner.positions, slots

    def _after_sample(self, output: Any, arguments: Mapping[str, Any]) -> Any:
        counts = (output.sampled_token_ids >= 0).sum(1)
        self._sampled(counts * ~self.runner.discard_request_mask.gpu[: len(counts)])
        for row in self.last.rows.values():
            # If one request is too near the model's length, no request gets real drafts.
            if row.sampled:
                row.proposed, row.filler = [0] * self.runner.num_spec_tokens, True
        return output


class _Newer(Probe):
    @property
    def drafter(self) -> Any:
        return self.runner.speculator

    def _attach(self) -> None:
        around(self.runner, "sample", self._after_sample)
        if self.runner.speculative_config:
            around(self.drafter, "propose", self._proposed)

    def _inputs(self) -> tuple[list[str], torch.Tensor, torch.Tensor, Mapping[str, torch.Tensor]]:
        state = self.runner.execute_model_state
        batch = state.input_batch
        return batch.req_ids, batch.input_ids, batch.positions, state.slot_mappings_by_layer

    def _after_sample(self, result: Any, arguments: Mapping[str, Any]) -> Any:
        self._sampled(result[0].num_sampled)
        return result


PROBES: Mapping[str, type[Probe]] = {"v1": _Older, "v2": _Newer}
