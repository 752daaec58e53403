"""The whole of FastDeploy behind its API server, on a checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mtpcheck._internal.results.outputs import Logprob, Output, RequestStep, Step
from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.fastdeploy.config import Arguments
from mtpcheck._internal.worker.engines.fastdeploy.engine import Engine
from mtpcheck._internal.worker.engines.fastdeploy.networks import Checkpoint
from mtpcheck._internal.worker.engines.fastdeploy.observer import Observer, Work
from mtpcheck._internal.worker.engines.fastdeploy.requests import make_request
from mtpcheck._internal.worker.engines.fastdeploy.runner import make_runner
from mtpcheck._internal.worker.engines.generation import DecodingDriver, EngineSession
from mtpcheck._internal.worker.engines.protocol import UnsupportedError

NOT_TESTED = "a stand-in decides acceptance, so the kernel itself was not tested"

# The worker's arguments that are a field of Settings.
_SETTINGS = {
    "enable_overlap_schedule": "async_scheduling",
    "enable_prefix_caching": "prefix_cache",
    "max_num_seqs": "max_seqs",
}
_OUT_OF_REACH = {
    "graph_padding": "CUDA graphs are captured for one config, and laws use many",
    "max_len": "the API server enforces it, by lowering max_tokens",
    "ignore_eos": "all requests share their end tokens, so none can ignore them alone",
    "stop_token_ids": "FastDeploy takes them as sequences of one token, and so do scenarios",
    "tensor parallelism": "there is one worker",
}


class FastDeployDecoding(DecodingDriver):
    def __init__(self, arguments: Arguments, on_gpu: bool) -> None:
        self.arguments, self.on_gpu = arguments, on_gpu
        vocab_size, self.block_size = arguments.shape["vocab_size"], arguments.block_size
        self.networks = Checkpoint(vocab_size)
        given = arguments.given
        pinned = {field: given[name] for name, field in _SETTINGS.items() if name in given}
        pinned["block_size"] = self.block_size
        if "num_speculative_tokens" in arguments.speculation:
            pinned["drafts"] = arguments.speculation["num_speculative_tokens"]
        unsupported = dict(_OUT_OF_REACH)
        if not on_gpu:
            unsupported["verify_draft_tokens"] = NOT_TESTED
        elif arguments.shape.get("head_dim", 128) not in (64, 128):
            raise UnsupportedError("FastDeploy's kernels need a --model with heads of 64 or 128")
        self.capabilities = DecodingCapabilities(
            vocab_size=vocab_size,
            tolerance=2e-4 if arguments.dtype == "float32" else 0.5,
            min_block_size=self.block_size,
            pinned=pinned,
            unsupported=unsupported,
            stops_drafting_near_limit=True,
            stable_logit_margins=True,
            lossy=arguments.lossy,
            effort=0.5,
            reference_settings={"mask_first_embedding": False},
        )

    def start(self, settings: Settings, longest: int) -> EngineSession:
        return _Session(self, settings, longest)


@dataclass
class _Stream:
    """One request as its client sees it."""

    request: Any
    limit: int
    params: Params
    tokens: list[int] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)
    draft_logprobs: list[Logprob] = field(default_factory=list)
    finish_reason: str | None = None
    drafted: int = 0
    accepted: int = 0


class _Session(EngineSession):
    """Logprobs are a switch of the whole engine, so it is made once the requests are known."""

    def __init__(self, driver: FastDeployDecoding, settings: Settings, longest: int) -> None:
        self._driver, self._settings, self._longest = driver, settings, longest
        self._streams: dict[str, _Stream] = {}
        self._scripts: dict[str, list[int]] = {}
        self._aborted: set[str] = set()
        self._unsent: dict[str, Work] = {}
        self._chunked = self._found_prefix = False
        self._ready = False

    def expect(self, requests: Sequence[Params]) -> None:
        self._make_engine(requests, min(self._settings.max_seqs, len(requests) + 1))

    def _make_engine(self, requests: Sequence[Params], rows: int) -> None:
        driver, settings, size = self._driver, self._settings, self._driver.block_size
        if settings.max_len and settings.max_len <= self._longest:
            raise UnsupportedError(f"max_len is out of reach: {_OUT_OF_REACH['max_len']}")
        # A request that is resumed keeps its history after its prompt and its output so far.
        blocks = driver.arguments.model_length(2 * (self._longest + 1)) // size
        least_chunk = max(rows * (settings.drafts + 1), size)
        config = driver.arguments.config(
            settings.drafts,
            requests,
            enable_overlap_schedule=settings.async_scheduling,
            enable_prefix_caching=settings.prefix_cache,
            max_num_seqs=rows,
            max_model_len=blocks * size,
            max_num_batched_tokens=min(
                max(settings.chunk or 2**31, least_chunk), rows * blocks * size
            ),
            num_gpu_blocks_override=(blocks + 2) * (rows + 1),
        )
        runner = make_runner(config, driver.networks, driver.on_gpu, settings.reorder)
        # The least pool in which the longest request can end: it is given blocks ahead of need.
        ahead = config.cache_config.prealloc_dec_block_slot_num_threshold
        least = (self._longest + 1 + ahead) // size + config.cache_config.enc_dec_block_num + 1
        self._engine = Engine(runner, least if settings.preemption else None)
        self._observer, self._ready = Observer(self._engine), True

    def add(
        self, name: str, prompt: Sequence[int], max_tokens: int, params: Params, script: list[int]
    ) -> None:
        if not self._ready:
            self._make_engine([params], self._settings.max_seqs)
        ends = self._driver.arguments.shape.get("eos_token_id")
        if not params.ignore_eos and ends is not None:
            ends = ends if isinstance(ends, list) else [ends]
            params = replace(params, stop_token_ids=(*params.stop_token_ids, *ends))
        request = make_request(name, prompt, max_tokens, params, self._driver.networks.end_token)
        self._streams[name], self._scripts[name] = _Stream(request, max_tokens, params), script
        self._engine.scheduler.add_request(request)

    def abort(self, name: str) -> None:
        self._engine.scheduler.add_abort_req_ids(name)
        self._aborted.add(name)

    def busy(self) -> bool:
        return any(stream.finish_reason is None for stream in self._streams.values())

    def step(self) -> Step:
        if not self._ready:
            return Step([])
        for task in self._engine.schedule():
            if hasattr(task, "prefill_end_index"):
                self._chunked |= task.prefill_end_index < task.need_prefill_tokens
                self._found_prefix |= task.num_cached_tokens > 0
        before = {name: len(stream.tokens) for name, stream in self._streams.items()}
        for result in self._engine.execute():
            self._receive(self._streams[result.request_id], result)
        # Older commits drop an aborted request, and send no result to say so.
        for name in self._aborted - set(self._engine.scheduler.requests):
            self._streams[name].finish_reason = self._streams[name].finish_reason or "abort"
        work, slots = self._observer.take(self._scripts)
        if self._engine.runner.enable_overlap_schedule:  # the output is that of the step before
            work, self._unsent = self._unsent, work
        request_steps = []
        for name, stream in self._streams.items():
            if (new := stream.tokens[before[name] :]) or name in work:
                done = work.get(name, Work())
                stream.drafted += len(done.verified)
                stream.accepted += done.accepted
                request_steps.append(RequestStep(name, new_tokens=new, **vars(done)))
        return Step(request_steps, slots)

    def _receive(self, stream: _Stream, result: Any) -> None:
        """The end token is left out, with its logprobs."""
        tokens, params = list(result.outputs.token_ids), stream.params
        if result.finished and tokens[-1:] == [self._driver.networks.end_token]:
            tokens.pop()
        stream.tokens += tokens
        stream.logprobs += _logprobs(result.outputs.top_logprobs, params.logprobs)[: len(tokens)]
        stream.draft_logprobs += _logprobs(result.outputs.draft_top_logprobs, params.draft_logprobs)
        if result.finished:
            whole = "length" if len(stream.tokens) >= stream.limit else "stop"
            stream.finish_reason = "abort" if result.error_msg else whole

    def output(self, name: str) -> Output:
        s = self._streams[name]
        entries = list(s.logprobs), list(s.draft_logprobs)
        return Output(list(s.tokens), s.finish_reason, *entries, s.drafted, s.accepted)

    def poison(self) -> None:
        if self._ready:
            self._observer.poison()

    def held_blocks(self) -> int:
        return self._engine.held_blocks()

    def effective_features(self) -> dict[str, int]:
        runner, streams = self._engine.runner, self._streams.values()
        return {
            "drafts": runner.proposer.num_model_steps if runner.proposer else 0,
            "async_scheduling": int(runner.enable_overlap_schedule),
            "reorder": int(runner.share_inputs.enable_pd_reorder),
            "chunked_prefill": int(self._chunked),
            "prefix_cache": int(self._found_prefix),
            "preemption": int(any(stream.request.metrics.preempted_count for stream in streams)),
        }


def _logprobs(lists: Any, top: int | None) -> list[Logprob]:
    if lists is None or top is None:
        return []
    rows = zip(lists.logprob_token_ids, lists.logprobs, lists.sampled_token_ranks, strict=True)
    return [
        Logprob(ids[0], values[0], rank, (*ids[1 : top + 1],), (*values[1 : top + 1],))
        for ids, values, rank in rows
    ]
