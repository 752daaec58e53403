"""Hooks into a model runner to record what it runs and drafts, and to replace its drafts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from mtpcheck._internal.results.outputs import NO_TOKEN
from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.engines.reflection import parameters_of
from mtpcheck._internal.worker.engines.vllm.kv_cache import attention_groups
from mtpcheck._internal.worker.engines.vllm.options import DRAFTS_BY_BATCH_SIZE


@dataclass
class Row:
    """One request's part of a forward pass."""

    tokens: list[int]
    positions: list[int]
    #: The KV slot of each token, for each KV cache group that has attention.
    slots: dict[int, list[int]]
    #: How many of the last tokens are drafts.
    drafts: int
    #: How many tokens were sampled: the accepted drafts and one more, or 0 within a prompt.
    sampled: int = 0
    #: The drafts for the next step.
    proposed: list[int] = field(default_factory=list)
    #: For each of those drafts, the gap between the drafter's two highest logits.
    logit_margins: list[float] = field(default_factory=list)
    #: Whether the runner made those drafts up without running the drafter.
    filler: bool = False

    @property
    def computed(self) -> int:
        """The number of the request's tokens whose KV is final, which excludes rejected drafts."""
        return self.positions[-1] - self.drafts + max(self.sampled, 1)


@dataclass
class ForwardPass:
    """One forward pass of the target, with a row for each request id."""

    rows: dict[str, Row]
    padded: bool
    #: If the scheduler chooses the number of the next drafts for each step, that number.
    chosen_drafts: int | None = None


class _Inputs(NamedTuple):
    #: In the order of their rows.
    request_ids: list[str]
    token_ids: torch.Tensor
    positions: torch.Tensor
    slots_by_layer: Mapping[str, torch.Tensor]


def hook_after(owner: Any, name: str, after: Callable[..., Any]) -> None:
    """Wrap a method so that `after(result, arguments)` runs after each call.

    The caller of the method receives what `after` returns.
    """
    method = getattr(owner, name)
    names = parameters_of(method)

    def hooked(*args: Any, **kwargs: Any) -> Any:
        return after(method(*args, **kwargs), dict(zip(names, args, strict=False)) | kwargs)

    setattr(owner, name, hooked)


class Probe(ABC):
    """Records each step of a runner. Subclasses know where v1 and v2 keep their state."""

    def __init__(self, runner: Any, on_forward_pass: Callable[[Any, ForwardPass], None]) -> None:
        self.runner, self._on_forward_pass = runner, on_forward_pass
        self.last = ForwardPass({}, padded=False)
        #: For each request, the token that replaces the draft at each position, unless NO_TOKEN.
        self.scripts: dict[str, list[int]] = {}
        self._attention_groups = attention_groups(runner)
        self._draft_logits: list[torch.Tensor] = []
        self._is_paused = False
        hook_after(runner, "execute_model", self._after_execute_model)
        if runner.speculative_config and hasattr(self.drafter, "model"):
            hook_after(self.drafter.model, "compute_logits", self._after_compute_logits)
        self._attach()

    @property
    @abstractmethod
    def drafter(self) -> Any: ...

    @abstractmethod
    def _attach(self) -> None:
        """Hook the runner so that each step calls `_record_sampled` and `_after_propose`."""

    @abstractmethod
    def _inputs(self) -> _Inputs:
        """Return the inputs of the forward pass that has just run."""

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Record nothing and replace no draft, as the runner is not working for any request."""
        last, self.last, self._is_paused = self.last, ForwardPass({}, padded=False), True
        try:
            yield
        finally:
            self.last, self._is_paused = last, False

    def _after_execute_model(self, result: Any, arguments: Mapping[str, Any]) -> Any:
        schedule = arguments["scheduler_output"]
        if self._is_paused or not schedule.total_num_scheduled_tokens:
            return result
        inputs = self._inputs()
        tokens, positions = inputs.token_ids.tolist(), inputs.positions.tolist()
        slots = {
            number: inputs.slots_by_layer[group.layer_names[0]].tolist()
            for number, group in self._attention_groups.items()
        }
        rows, start = {}, 0
        for name in inputs.request_ids:
            span = slice(start, start := start + schedule.num_scheduled_tokens[name])
            drafts = len(schedule.scheduled_spec_decode_tokens.get(name, ()))
            row_slots = {number: group[span] for number, group in slots.items()}
            rows[name] = Row(tokens[span], positions[span], row_slots, drafts)
        self.last = ForwardPass(rows, padded=any(len(group) > start for group in slots.values()))
        if getattr(self.runner.speculative_config, DRAFTS_BY_BATCH_SIZE, None):
            self.last.chosen_drafts = schedule.num_spec_tokens_to_schedule
        self._draft_logits.clear()
        self._on_forward_pass(schedule, self.last)
        return result

    def _after_compute_logits(
        self, logits: torch.Tensor, arguments: Mapping[str, Any]
    ) -> torch.Tensor:
        self._draft_logits.append(logits)
        return logits

    def _record_sampled(self, counts: torch.Tensor) -> None:
        for row, count in zip(self.last.rows.values(), counts.tolist(), strict=False):
            row.sampled = count

    def _after_propose(self, drafts: torch.Tensor, arguments: Mapping[str, Any]) -> torch.Tensor:
        """Record the drafter's proposals, after replacing those that a script overrides."""
        if self._is_paused:
            return drafts
        if not torch.is_tensor(drafts):
            raise UnsupportedError("the adapter cannot follow drafts whose number varies")
        proposals = drafts.tolist()
        top_two = [logits.topk(2).values.tolist() for logits in self._draft_logits]
        for number, (name, row) in enumerate(self.last.rows.items()):
            if not row.sampled:
                continue
            script = self.scripts.get(name, [])[row.computed + 1 :]
            for place, token in enumerate(script[: len(proposals[number])]):
                if token != NO_TOKEN:
                    proposals[number][place] = token
            row.proposed, row.filler = proposals[number][: self.last.chosen_drafts], False
            if len(top_two) == len(row.proposed):  # The replay of a CUDA graph hides the logits.
                row.logit_margins = [step[number][0] - step[number][1] for step in top_two]
        return drafts.new_tensor(proposals) if self.scripts else drafts


class _V1Probe(Probe):
    @property
    def drafter(self) -> Any:
        return self.runner.drafter

    def _attach(self) -> None:
        hook_after(self.runner, "_sample", self._after_sample)
        hook_after(self.runner, "propose_draft_token_ids", self._after_propose)

    def _inputs(self) -> _Inputs:
        runner = self.runner
        slots = runner.execute_model_state.slot_mappings
        return _Inputs(runner.input_batch.req_ids, runner.input_ids.gpu, runner.positions, slots)

    def _after_sample(self, output: Any, arguments: Mapping[str, Any]) -> Any:
        counts = (output.sampled_token_ids >= 0).sum(1)
        discarded = self.runner.discard_request_mask.gpu[: len(counts)]
        self._record_sampled(counts.masked_fill(discarded, 0))
        for row in self.last.rows.values():
            # If any request is too near the model's length, the drafter is skipped and all drafts
            # are zeros. If the drafter does run, `_after_propose` overwrites these values.
            if row.sampled:
                row.proposed, row.filler = [0] * self.runner.num_spec_tokens, True
        return output


class _V2Probe(Probe):
    @property
    def drafter(self) -> Any:
        return self.runner.speculator

    def _attach(self) -> None:
        hook_after(self.runner, "sample", self._after_sample)
        if self.runner.speculative_config:
            hook_after(self.drafter, "propose", self._after_propose)

    def _inputs(self) -> _Inputs:
        state = self.runner.execute_model_state
        batch = state.input_batch
        return _Inputs(
            batch.req_ids, batch.input_ids, batch.positions, state.slot_mappings_by_layer
        )

    def _after_sample(self, result: Any, arguments: Mapping[str, Any]) -> Any:
        sampler_output = result[0]
        self._record_sampled(sampler_output.num_sampled)
        return result


PROBES: Mapping[str, type[Probe]] = {"v1": _V1Probe, "v2": _V2Probe}
