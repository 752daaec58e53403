"""One running vLLM engine, which the `decoding` law drives one step at a time.

Under async scheduling, the model runs a step before the scheduler has taken the previous step's
output. A session therefore queues what it saw in each forward pass, and reports a step only when
the scheduler has taken that step's output.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mtpcheck._internal.results.outputs import NO_TOKEN, Output, RequestStep, Slots, Step
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.generation import EngineSession
from mtpcheck._internal.worker.engines.inline_executor import InlineExecutor
from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.engines.reflection import overwrite
from mtpcheck._internal.worker.engines.text_params import TextParams
from mtpcheck._internal.worker.engines.vllm.client import Client
from mtpcheck._internal.worker.engines.vllm.draft_counts import DraftCounts
from mtpcheck._internal.worker.engines.vllm.engine import (
    runner_of,
)
from mtpcheck._internal.worker.engines.vllm.host import gpu_errors_as_unsupported
from mtpcheck._internal.worker.engines.vllm.kv_cache import KVCache
from mtpcheck._internal.worker.engines.vllm.options import (
    fields_set,
    request_params,
)
from mtpcheck._internal.worker.engines.vllm.probe import PROBES, ForwardPass, hook_after


@dataclass
class _PendingStep:
    """A forward pass whose output the scheduler has not taken yet."""

    forward_pass: ForwardPass
    #: The KV slots of each KV cache group.
    slots: list[Slots]
    #: The requests that are new or resumed in this step.
    entering: set[str]


class VllmSession(EngineSession):
    """One running engine, with hooks in its model runner and its scheduler."""

    def __init__(self, engine: Any, runner: str, eos: tuple[int, ...], only_regex: bool) -> None:
        """With `only_regex`, every grammar is sent as a regex, which all grammar backends take."""
        self._engine, self._eos, self._only_regex = engine, eos, only_regex
        self._core = engine.engine_core.engine_core
        self._scheduler = self._core.scheduler
        if engine.vllm_config.model_config.skip_tokenizer_init:
            engine.renderer.get_eos_token_id = lambda: next(iter(eos), None)
        else:
            hook_after(engine.input_processor, "process_inputs", self._on_inputs_processed)
            # A request waits until another thread has compiled its grammar.
            overwrite(self._scheduler.structured_output_manager, "executor", InlineExecutor())
        self._cache = KVCache(engine)
        self._probe = PROBES[runner](runner_of(engine), self._on_forward_pass)
        hook_after(self._scheduler, "update_from_output", self._on_scheduler_update)
        #: The law's name for each request, by vLLM's request id.
        self._names: dict[str, str] = {}
        #: The ids of the samples of the last request that the law has not named yet.
        self._unnamed: deque[str] = deque()
        self._last_request, self._reasons = "", False
        #: The names of each request's samples, and the request of each sample.
        self._samples: dict[str, list[str]] = {}
        self._parents: dict[str, str] = {}
        self._clients: dict[str, Client] = {}
        self._params_set: set[str] = set()
        self._counts = DraftCounts()
        self._aborted: set[str] = set()
        self._pending: deque[_PendingStep] = deque()
        self._step = Step([])
        self._features_seen: set[str] = set()

    def add(
        self, name: str, prompt: Sequence[int], max_tokens: int, params: Params, script: list[int]
    ) -> None:
        self._clients[name], self._parents[name] = Client(params), name
        if isinstance(params, TextParams) and params.sample_index:
            self._parents[name] = self._last_request
        else:
            self._add_request(name, prompt, max_tokens, params)
        request_id = self._unnamed.popleft()
        self._names[request_id] = name
        self._samples[self._parents[name]].append(name)
        if script:
            self._probe.scripts[request_id] = [NO_TOKEN] * len(prompt) + script

    def _add_request(self, name: str, prompt: Sequence[int], limit: int, params: Params) -> None:
        """Add one request of vLLM's. Its scheduler gets a request for each sample."""
        self._last_request, self._samples[name] = name, []
        self._reasons = isinstance(params, TextParams) and params.reasons
        if isinstance(params, TextParams) and self._only_regex:
            params = replace(params, grammar_format="regex")
        try:
            vllm_params = request_params(params, limit, self._eos)
            self._params_set |= fields_set(vllm_params)
            self._engine.add_request(name, {"prompt_token_ids": list(prompt)}, vllm_params)
        except Exception as error:
            raise UnsupportedError(f"vLLM refuses a request of the law: {error}") from error
        self._unnamed += [new for new in self._scheduler.requests if new not in self._names]

    def _on_inputs_processed(self, request: Any, arguments: Mapping[str, Any]) -> Any:
        """Say that a request does not reason, as the API server does if thinking is off."""
        if not self._reasons:
            request.reasoning_ended = True
        return request

    def abort(self, name: str) -> None:
        self._engine.abort_request([self._parents[name]])
        self._aborted.add(name)

    def busy(self) -> bool:
        return bool(self._engine.has_unfinished_requests() or self._pending)

    def step(self) -> Step:
        self._step = Step([])
        with gpu_errors_as_unsupported():
            outputs = self._engine.step()
        for output in outputs:
            for completion in output.outputs:
                name = self._samples[output.request_id][completion.index]
                self._clients[name].receive(output, completion)
            if output.num_cached_tokens:
                self._features_seen.add("prefix_cache")
        return self._step

    def output(self, name: str) -> Output:
        client = self._clients[name]
        output = client.output()
        reason = output.finish_reason or ("abort" if name in self._aborted else None)
        drafted, accepted = self._counts.totals(name, client.completion)
        return replace(output, finish_reason=reason, drafted=drafted, accepted=accepted)

    def params_set(self) -> list[str]:
        return sorted(self._params_set)

    def poison(self) -> None:
        running = {request.request_id for request in self._scheduler.running}
        rows = self._probe.last.rows
        self._cache.poison({name: row.computed for name, row in rows.items() if name in running})

    def dummy_step(self) -> None:
        with self._probe.paused(), gpu_errors_as_unsupported():
            self._core.execute_dummy_batch()

    def held_blocks(self) -> int:
        return self._cache.held_blocks()

    def effective_features(self) -> dict[str, int]:
        config = self._engine.vllm_config
        observed = ("chunked_prefill", "prefix_cache", "preemption", "graph_padding")
        return {
            "drafts": config.num_speculative_tokens,
            "async_scheduling": int(config.scheduler_config.async_scheduling),
            "reorder": int(bool(getattr(self._probe.runner, "reorder_batch_threshold", 0))),
            **{feature: int(feature in self._features_seen) for feature in observed},
        }

    def _on_forward_pass(self, schedule: Any, forward_pass: ForwardPass) -> None:
        """Record the KV slots of a forward pass and the features that took effect in it."""
        requests, groups = self._scheduler.requests, []
        for group in self._cache.attention_groups:
            written = {
                self._names[request_id]: row.slots[group]
                for request_id, row in forward_pass.rows.items()
            }
            # A request may find a prefix in blocks that another is filling in this very step.
            filled = set[tuple[int, int]]()
            if self._engine.vllm_config.cache_config.enable_prefix_caching:
                for row in forward_pass.rows.values():
                    filled.update(zip(row.positions, row.slots[group], strict=True))
            held = {}
            for request_id, row in forward_pass.rows.items():
                earlier = enumerate(self._cache.slots(request_id, group)[: row.positions[0]])
                held[self._names[request_id]] = [
                    slot for position, slot in earlier if (position, slot) not in filled
                ]
            groups.append(Slots(written, held))
        effects = {
            "graph_padding": forward_pass.padded,
            "preemption": schedule.preempted_req_ids,
            "chunked_prefill": any(
                requests[request_id].is_prefill_chunk for request_id in forward_pass.rows
            ),
        }
        self._features_seen |= {feature for feature, effect in effects.items() if effect}
        entering = {request.req_id for request in schedule.scheduled_new_reqs}
        entering |= getattr(schedule.scheduled_cached_reqs, "resumed_req_ids", set())
        self._pending.append(_PendingStep(forward_pass, groups, entering))

    def _on_scheduler_update(self, result: Any, arguments: Mapping[str, Any]) -> Any:
        """Build the `Step` of the oldest pending pass, whose output the scheduler has just taken.

        Under async scheduling, the next forward pass has already run by then.
        """
        if not arguments["scheduler_output"].total_num_scheduled_tokens:
            return result
        pending = self._pending.popleft()
        new_tokens = {
            output.request_id: output.new_token_ids
            for client_outputs in result.values()
            for output in client_outputs.outputs
        }
        forbidden = getattr(arguments["scheduler_output"], "num_invalid_spec_tokens", None) or {}
        request_steps = []
        for request_id, row in pending.forward_pass.rows.items():
            name = self._names[request_id]
            if not (tokens := list(new_tokens.get(request_id, ()))):
                # This was a chunk of a prompt, or a step that ran after the request had ended.
                request_steps.append(RequestStep(name, [], 0, [], []))
                continue
            # The scheduler pads a prompt's last token with placeholders, which are not real drafts.
            has_drafts = row.drafts and request_id not in pending.entering
            verified = row.tokens[-row.drafts :] if has_drafts else []
            # Some releases count no draft from the first that the request's grammar forbids. A
            # draft that was accepted all the same has been verified.
            allowed = len(verified) - forbidden.get(request_id, 0)
            verified = verified[: max(allowed, row.sampled - 1)]
            accepted = row.sampled - 1 if verified else 0
            step = RequestStep(
                name, verified, accepted, tokens, row.proposed, row.logit_margins, row.filler
            )
            step = replace(step, chosen_drafts=pending.forward_pass.chosen_drafts)
            request_steps.append(step if has_drafts else replace(step, placeholders=row.drafts))
        self._counts.add_step(request_steps, result)
        self._step = Step(request_steps, pending.slots)
        return result
