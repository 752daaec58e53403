"""The whole of vLLM: its front end, scheduler, model runner, drafter and rejection sampler."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from vllm.config import CompilationConfig

from mtpcheck._internal.results.outputs import NO_TOKEN, Logprob, Output, RequestStep, Slots, Step
from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.generation import DecodingDriver, EngineSession
from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.engines.vllm.engine import (
    Engines,
    refused_params,
    runner_of,
    sampling_params,
)
from mtpcheck._internal.worker.engines.vllm.host import no_gpu_is_no_bug
from mtpcheck._internal.worker.engines.vllm.probe import PROBES, Pass, around

# The engine's arguments that are a field of Settings under another name.
_SETTINGS = {
    "async_scheduling": "async_scheduling",
    "enable_prefix_caching": "prefix_cache",
    "long_prefill_token_threshold": "chunk",
    "block_size": "block_size",
    "max_num_seqs": "max_seqs",
}
_GARBAGE = 100.0  # a GPU's attention may multiply a slot that it skips by 0, so this is finite


class VllmDecoding(DecodingDriver):
    def __init__(self, engines: Engines) -> None:
        self._engines, given = engines, engines.arguments
        pinned = {field: given[name] for name, field in _SETTINGS.items() if name in given}
        if (
            drafts := given.get("speculative_config", {}).get("num_speculative_tokens")
        ) is not None:
            pinned["drafts"] = drafts
        config = engines.config(pinned.get("drafts", 1))
        model = config.model_config
        eos = getattr(model.hf_text_config, "eos_token_id", None)
        eos = () if eos is None else (eos,) if isinstance(eos, int) else tuple(eos)
        unsupported = {
            "draft_logprobs": "vLLM has none",
            "stop_sequences": "vLLM matches stop strings on text, and no tokenizer is loaded",
            "piecewise graphs": "they need torch.compile; whole steps of decoding are captured",
            "tensor parallelism": "the adapter runs one worker",
            **refused_params(config),
        }
        if engines.runner == "v2":
            unsupported["reorder"] = "no switch; this runner sorts its requests in every step"
        reference_settings = {}
        if pinned.get("drafts") != 0:
            engine = engines.start(self._config(Settings(1), longest=1))
            drafter = PROBES[engines.runner](runner_of(engine), lambda *step: None).drafter
            reference_settings = {"feed_normed_state": _feeds_normed_state(drafter, model)}
        self.capabilities = DecodingCapabilities(
            vocab_size=model.get_vocab_size(),
            eos_token_ids=eos,
            tolerance=2e-4 if model.dtype == torch.float32 else 0.5,
            min_block_size=16,
            pinned=pinned,
            unsupported=unsupported,
            trims_drafts=True,
            stable_logit_margins=True,
            lossy=engines.lossy,
            effort=0.3,
            reference_settings=reference_settings,
        )

    def start(self, settings: Settings, longest: int) -> EngineSession:
        engine = self._engines.start(self._config(settings, longest))
        if settings.reorder and self._engines.runner == "v1":
            # As the builders of FlashInfer and of latent attention ask.
            runner_of(engine).reorder_batch_threshold = 1 + settings.drafts
        return _Session(engine, self._engines.runner, self.capabilities.eos_token_ids)

    def _config(self, settings: Settings, longest: int) -> Any:
        drafts, size = settings.drafts, settings.block_size
        # Async scheduling counts on two steps' drafts, and the drafter looks ahead of them.
        room = longest + 3 * drafts + 1
        blocks, length = -(-room // size), settings.max_len or room
        budget = settings.max_seqs + 2 * settings.chunk if settings.chunk else 0
        settings = replace(settings, chunk=min(settings.chunk, length))  # vLLM refuses more
        return self._engines.config(
            drafts,
            **{name: getattr(settings, field) for name, field in _SETTINGS.items()},
            **(_graphs(settings) if settings.graph_padding else {}),
            max_model_len=length,
            max_num_batched_tokens=budget or length * settings.max_seqs,
            # One block is never used.
            num_gpu_blocks_override=1
            + (blocks + 1 if settings.preemption else blocks * settings.max_seqs),
        )


@torch.inference_mode()
def _feeds_normed_state(drafter: Any, model: Any) -> bool:
    """If a head's logits ignore the scale of its state, it norms that only after passing it on."""
    state = torch.linspace(-1, 1, model.get_hidden_size(), dtype=model.dtype, device=drafter.device)
    once, twice = drafter.model.compute_logits(torch.stack([state, 2 * state])).float()
    return bool(twice.norm() > 1.5 * once.norm())


def _graphs(settings: Settings) -> dict[str, Any]:
    """Few sizes, so that capturing is quick and most steps are padded."""
    rows = sorted({min(4, settings.max_seqs), settings.max_seqs})
    sizes = {"cudagraph_capture_sizes": [count * (1 + settings.drafts) for count in rows]}
    if hasattr(CompilationConfig, by_rows := "decode_cudagraph_capture_request_sizes"):
        sizes = {by_rows: rows}
    graphs = {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY", **sizes}
    return {"enforce_eager": False, "compilation_config": graphs}


class _Session(EngineSession):
    def __init__(self, engine: Any, runner: str, eos: tuple[int, ...]) -> None:
        self._engine, self._eos = engine, eos
        engine.renderer.get_eos_token_id = lambda: next(iter(eos), None)  # a tokenizer's part
        self._core = engine.engine_core.engine_core
        self._scheduler = self._core.scheduler
        self._probe = PROBES[runner](runner_of(engine), self._ran)
        around(self._scheduler, "update_from_output", self._settled)
        self._names: dict[str, str] = {}  # by the engine's own id
        self._outputs: dict[str, Any] = {}
        self._asked: dict[str, Params] = {}
        self._request_steps: dict[str, list[RequestStep]] = {}
        self._aborted: set[str] = set()
        self._in_flight: deque[tuple[Pass, list[Slots], set[str]]] = deque()
        self._step = Step([])
        self._seen: set[str] = set()  # features that took effect

    def add(
        self, name: str, prompt: Sequence[int], max_tokens: int, params: Params, script: list[int]
    ) -> None:
        try:
            chosen = sampling_params(params, max_tokens, self._eos)
            key = self._engine.add_request(name, {"prompt_token_ids": list(prompt)}, chosen)
        except Exception as error:
            raise UnsupportedError(f"vLLM refuses a request of the law: {error}") from error
        self._names[key], self._asked[name], self._request_steps[name] = name, params, []
        if script:
            self._probe.scripts[key] = [NO_TOKEN] * len(prompt) + script

    def abort(self, name: str) -> None:
        self._engine.abort_request([name])
        self._aborted.add(name)

    def busy(self) -> bool:
        return bool(self._engine.has_unfinished_requests() or self._in_flight)

    def step(self) -> Step:
        self._step = Step([])
        with no_gpu_is_no_bug():
            outputs = self._engine.step()
        for output in outputs:
            self._outputs[output.request_id] = output.outputs[0]
            if output.num_cached_tokens:
                self._seen.add("prefix_cache")
        return self._step

    def output(self, name: str) -> Output:
        out, request_steps = self._outputs.get(name), self._request_steps[name]
        reason = (out and out.finish_reason) or ("abort" if name in self._aborted else None)
        if out is None:
            return Output([], reason)
        top = self._asked[name].logprobs or 0
        return Output(
            list(out.token_ids),
            reason,
            [_logprob(entry, top) for entry in out.logprobs or ()],
            drafted=sum(len(request_step.verified) for request_step in request_steps),
            accepted=sum(request_step.accepted for request_step in request_steps),
        )

    @torch.inference_mode()
    def poison(self) -> None:
        runner, running = self._probe.runner, {r.request_id for r in self._scheduler.running}
        layers = runner.compilation_config.static_forward_context
        rows = {key: row for key, row in self._probe.last.rows.items() if key in running}
        for number, group in enumerate(runner.kv_cache_config.kv_cache_groups):
            dead = [
                s for key, row in rows.items() for s in self._slots(key, number)[row.computed :]
            ]
            slots = torch.tensor(dead, dtype=torch.int64, device=runner.device)
            for layer in (layers[name] for name in group.layer_names if dead):
                shape = (len(dead), layer.num_kv_heads, layer.head_size)
                garbage = torch.full(shape, _GARBAGE, dtype=runner.dtype, device=runner.device)
                layer.impl.do_kv_cache_update(layer, garbage, garbage, layer.kv_cache, slots)

    def held_blocks(self) -> int:
        pool = self._scheduler.kv_cache_manager.block_pool
        return int(pool.num_gpu_blocks - 1 - pool.get_num_free_blocks())

    def effective_features(self) -> dict[str, int]:
        config = self._engine.vllm_config
        seen = ("chunked_prefill", "prefix_cache", "preemption", "graph_padding")
        return {
            "drafts": config.num_speculative_tokens,
            "async_scheduling": int(config.scheduler_config.async_scheduling),
            "reorder": int(bool(getattr(self._probe.runner, "reorder_batch_threshold", 0))),
            **{feature: int(feature in self._seen) for feature in seen},
        }

    def _slots(self, key: str, group: int) -> list[int]:
        """The slot of each position, in the blocks that the scheduler has given a request."""
        blocks = self._scheduler.kv_cache_manager.get_block_ids(key)[group]
        size = self._engine.vllm_config.cache_config.block_size
        return [block * size + offset for block in blocks for offset in range(size)]

    def _ran(self, schedule: Any, ran: Pass) -> None:
        requests, groups = self._scheduler.requests, []
        for group in range(len(self._probe.runner.kv_cache_config.kv_cache_groups)):
            written = {self._names[key]: row.slots[group] for key, row in ran.rows.items()}
            # A request may find a prefix in blocks that another is filling in this very step.
            filled = set[tuple[int, int]]()
            for row in (
                ran.rows.values()
                if self._engine.vllm_config.cache_config.enable_prefix_caching
                else ()
            ):
                filled.update(zip(row.positions, row.slots[group], strict=True))
            held = {}
            for key, row in ran.rows.items():
                earlier = enumerate(self._slots(key, group)[: row.positions[0]])
                held[self._names[key]] = [slot for at, slot in earlier if (at, slot) not in filled]
            groups.append(Slots(written, held))
        took = {
            "graph_padding": ran.padded,
            "preemption": schedule.preempted_req_ids,
            "chunked_prefill": any(requests[key].is_prefill_chunk for key in ran.rows),
        }
        self._seen |= {feature for feature, effect in took.items() if effect}
        entering = {request.req_id for request in schedule.scheduled_new_reqs}
        entering |= getattr(schedule.scheduled_cached_reqs, "resumed_req_ids", set())
        self._in_flight.append((ran, groups, entering))

    def _settled(self, result: Any, arguments: Mapping[str, Any]) -> Any:
        """The scheduler has taken a step's output. Under async scheduling the next has run."""
        if not arguments["scheduler_output"].total_num_scheduled_tokens:
            return result
        ran, slots, entering = self._in_flight.popleft()
        new = {
            out.request_id: out.new_token_ids for some in result.values() for out in some.outputs
        }
        request_steps = []
        for key, row in ran.rows.items():
            name = self._names[key]
            if not (tokens := list(new.get(key, ()))):  # a part of a prompt, or a late step
                request_steps.append(RequestStep(name, [], 0, [], []))
                continue
            # The scheduler pads a prompt's last token with places for drafts, which nobody drafted.
            verified = row.tokens[-row.drafts :] if row.drafts and key not in entering else []
            accepted = row.sampled - 1 if verified else 0
            request_steps.append(
                RequestStep(
                    name, verified, accepted, tokens, row.proposed, row.logit_margins, row.filler
                )
            )
            self._request_steps[name].append(request_steps[-1])
        self._step = Step(request_steps, slots)
        return result


def _logprob(entry: Mapping[int, Any], top: int) -> Logprob:
    """vLLM lists the sampled token first, and once, even if it is among the likeliest."""
    token, own = next(iter(entry.items()))
    best = sorted(entry, key=lambda other: (entry[other].rank, other == token))[:top]
    return Logprob(token, own.logprob, own.rank, (*best,), (*(entry[t].logprob for t in best),))
