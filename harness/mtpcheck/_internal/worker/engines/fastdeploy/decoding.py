"""The driver for `decoding`: runs all of FastDeploy behind its API server, on a checkpoint."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from mtpcheck._internal.results.outputs import Logprob, Output, RequestStep, Step
from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.definitions import replace_everywhere
from mtpcheck._internal.worker.engines.fastdeploy import weight_updates
from mtpcheck._internal.worker.engines.fastdeploy.completion import draft_totals, finish_reason
from mtpcheck._internal.worker.engines.fastdeploy.config import WorkerArguments
from mtpcheck._internal.worker.engines.fastdeploy.engine import Engine
from mtpcheck._internal.worker.engines.fastdeploy.expert_rank import ExpertRank
from mtpcheck._internal.worker.engines.fastdeploy.features import limits_of_checkout
from mtpcheck._internal.worker.engines.fastdeploy.model_loaders import CheckpointLoader
from mtpcheck._internal.worker.engines.fastdeploy.observer import ObservedStep, Observer
from mtpcheck._internal.worker.engines.fastdeploy.options import (
    ENGINE_PARAMS,
    GREEDY_VERIFIER,
    Detokenizer,
    apply_options,
    fields_set,
    has_reply_tags,
    options_of_checkout,
    reasoning_arguments,
    with_greedy_verifier,
)
from mtpcheck._internal.worker.engines.fastdeploy.requests import make_request
from mtpcheck._internal.worker.engines.fastdeploy.runner import fit_to_host, make_runner, overlaps
from mtpcheck._internal.worker.engines.fastdeploy.suffix_cache import SuffixCache
from mtpcheck._internal.worker.engines.generation import DecodingDriver, EngineSession
from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.engines.text_params import TextParams

#: For each argument of FastDeploy that scenarios vary, its field in `Settings`.
_SETTINGS_FIELDS = {
    "enable_overlap_schedule": "async_scheduling",
    "enable_prefix_caching": "prefix_cache",
    "max_num_seqs": "max_seqs",
}
#: The features that this driver cannot test, each with the reason.
_UNSUPPORTED = {
    "graph_padding": "CUDA graphs are captured for one config, and laws use many",
    "max_len": "the API server enforces it, by lowering max_tokens",
    "ignore_eos": "all requests share their end tokens, so none can ignore them alone",
    "stop_token_ids": "FastDeploy takes them as sequences of one token, and so do scenarios",
    "tensor parallelism": "there is one worker",
}


class FastDeployDecoding(DecodingDriver):
    """Starts FastDeploy engines, which all share one copy of the weights."""

    def __init__(self, arguments: WorkerArguments, on_gpu: bool) -> None:
        self.arguments, self.on_gpu = arguments, on_gpu
        vocab_size, self.block_size = arguments.model_config["vocab_size"], arguments.block_size
        if arguments.drafting.name == "suffix":
            replace_everywhere("fastdeploy.spec_decode.suffix", "SuffixDecodingCache", SuffixCache)
        self.loader = CheckpointLoader(vocab_size)
        engine_args = arguments.engine_args
        pinned = {
            field: engine_args[name]
            for name, field in _SETTINGS_FIELDS.items()
            if name in engine_args
        }
        pinned["block_size"] = self.block_size
        if "num_speculative_tokens" in arguments.speculative_config:
            pinned["drafts"] = arguments.speculative_config["num_speculative_tokens"]
        limits = limits_of_checkout(arguments, pinned.get("drafts", 1))
        unsupported = _UNSUPPORTED | limits.unsupported | arguments.verifier.out_of_reach
        if on_gpu and arguments.model_config.get("head_dim", 128) not in (64, 128):
            raise UnsupportedError("FastDeploy's kernels need a --model with heads of 64 or 128")
        options, missing = options_of_checkout()
        #: The arguments for each value of `Settings.verifier`.
        self.by_verifier = {"": arguments}
        if greedy := with_greedy_verifier(arguments):
            self.by_verifier[GREEDY_VERIFIER] = greedy
        self.trainer = weight_updates.Trainer()
        plain = Settings(pinned.get("drafts", 1))
        reasons = {w: self._why_not(replace(plain, weight_update=w)) for w in weight_updates.WAYS}
        missing |= {f"weight_update={way}": reason for way, reason in reasons.items() if reason}
        ways = tuple(way for way, reason in reasons.items() if not reason)
        if reason := self._why_not(replace(plain, dummy_steps=True)):
            unsupported["dummy_steps"] = reason
        variants = {
            "verifier": (GREEDY_VERIFIER,) if greedy else (),
            "weight_update": ways,
            "reply_tag": (True,) if has_reply_tags() else (),
        }
        self.capabilities = DecodingCapabilities(
            vocab_size=vocab_size,
            tolerance=2e-4 if arguments.dtype == "float32" else 0.5,
            min_block_size=self.block_size,
            pinned=pinned,
            unsupported=unsupported,
            options=options,
            missing_options=missing,
            variants={name: values for name, values in variants.items() if values},
            has_dummy_steps="dummy_steps" not in unsupported,
            greedy_verifiers=(GREEDY_VERIFIER,),
            engine_params=ENGINE_PARAMS,
            incompatible=tuple(limits.incompatible),
            draft_method=arguments.drafting.name,
            first_looked_up_draft=arguments.drafting.model_steps,
            draft_count_varies=arguments.drafting.looks_up,
            stops_drafting_near_limit=True,
            stops_verifying_at_end=True,
            overwrites_verified_tokens=True,
            stable_logit_margins=True,
            lossy=arguments.verifier.lossy,
            effort=0.5,
        )

    def start(self, settings: Settings, longest: int) -> EngineSession:
        self.trainer.restore()
        return _Session(self, settings, longest)

    def _why_not(self, settings: Settings) -> str | None:
        """Try a weight update or an idle step, and say why the adapter cannot drive it here."""
        if self.on_gpu:
            return "it is played only on a CPU"
        try:
            session = self.start(settings, longest=2)
            session.add("A", [0], 1, Params(), [])
        except UnsupportedError as error:
            return str(error)
        except Exception:  # A scenario with these settings will meet the same error, and report it.
            return None
        return None


@dataclass
class _Stream:
    """One request, and the output that its client has received so far."""

    request: Any
    params: Params
    tokens: list[int] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)
    draft_logprobs: list[Logprob] = field(default_factory=list)
    finish_reason: str | None = None
    #: How many steps gave the request tokens in the token processor, which may never send them.
    results: int = 0
    #: The result that ended the request.
    last_result: Any = None
    steps: list[ObservedStep] = field(default_factory=list)
    detokenizer: Detokenizer | None = None


class _Session(EngineSession):
    """One FastDeploy engine.

    Logprobs are switched on for the whole engine and not per request, so the engine is built only
    once the requests are known.
    """

    def __init__(self, driver: FastDeployDecoding, settings: Settings, longest: int) -> None:
        self._driver, self._settings, self._longest = driver, settings, longest
        self._streams: dict[str, _Stream] = {}
        self._scripts: dict[str, list[int]] = {}
        self._aborted: set[str] = set()
        #: With overlap scheduling, the last step, whose output arrives during the next.
        self._awaiting_output: dict[str, ObservedStep] = {}
        self._chunked_prefill = self._hit_prefix_cache = self._preempted = False
        self._has_engine = False

    def expect(self, requests: Sequence[Params]) -> None:
        self._make_engine(requests, min(self._settings.max_seqs, len(requests) + 1))

    def _make_engine(self, requests: Sequence[Params], rows: int) -> None:
        """Build an engine whose batch has `rows` rows, with what `requests` need switched on."""
        driver, settings, block_size = self._driver, self._settings, self._driver.block_size
        if settings.max_len and settings.max_len <= self._longest:
            raise UnsupportedError(f"max_len is out of reach: {_UNSUPPORTED['max_len']}")
        configs = driver.by_verifier[settings.verifier].configs(
            settings.drafts,
            requests,
            rows=rows,
            tokens=self._longest + 1,  # with the end token
            chunk=settings.chunk,
            overlap=settings.async_scheduling,
            enable_prefix_caching=settings.prefix_cache,
            **reasoning_arguments(settings),
            **weight_updates.arguments_for(settings.weight_update),
        )
        config = configs.scheduler
        with driver.trainer.connected() if settings.weight_update else nullcontext():
            runner = make_runner(configs.worker, driver.loader, driver.on_gpu, settings.reorder)
        self._around_step = ExpertRank(runner).step if settings.dummy_steps else nullcontext
        # This is the smallest pool in which the longest request can finish, given that the
        # scheduler allocates blocks before they are needed.
        slots_ahead = config.cache_config.prealloc_dec_block_slot_num_threshold
        min_blocks = (
            (self._longest + 1 + slots_ahead) // block_size
            + config.cache_config.enc_dec_block_num
            + 1
        )
        self._engine = Engine(config, runner, min_blocks if settings.preemption else None)
        self._observer, self._has_engine = Observer(self._engine, driver.arguments.drafting), True
        if settings.dummy_steps:
            self.step()  # A rank is idle until its first request.

    def add(
        self, name: str, prompt: Sequence[int], max_tokens: int, params: Params, script: list[int]
    ) -> None:
        if not self._has_engine:
            self._make_engine([params], self._settings.max_seqs)
        if self._settings.weight_update and not self.busy():
            self._update_weights()
        eos_tokens = self._driver.arguments.model_config.get("eos_token_id")
        if not params.ignore_eos and eos_tokens is not None:
            eos_tokens = eos_tokens if isinstance(eos_tokens, list) else [eos_tokens]
            params = replace(params, stop_token_ids=(*params.stop_token_ids, *eos_tokens))
        request = make_request(name, prompt, max_tokens, params, self._driver.loader.end_token)
        self._streams[name], self._scripts[name] = _Stream(request, params), script
        if isinstance(params, TextParams):
            apply_options(request, params)
            self._streams[name].detokenizer = Detokenizer(params, self._driver.loader.end_token)
        self._engine.scheduler.add_request(request)

    def _update_weights(self) -> None:
        if self._streams:
            self.step()  # With overlap scheduling, the worker still holds a step's output.
        self._engine.reset_prefix_cache()
        runner = self._engine.runner
        weight_updates.update_weights(runner, self._settings.weight_update, self._driver.trainer)
        fit_to_host(runner)

    def dummy_step(self) -> None:
        """Do nothing, as FastDeploy takes such a step only in place of one that has no tokens."""

    def abort(self, name: str) -> None:
        self._engine.abort(name)
        self._aborted.add(name)

    def busy(self) -> bool:
        return any(stream.finish_reason is None for stream in self._streams.values())

    def step(self) -> Step:
        if not self._has_engine:
            return Step([])
        for task in self._engine.schedule():
            self._preempted |= task.task_type.name == "PREEMPTED"
            if hasattr(task, "prefill_end_index"):
                self._chunked_prefill |= task.prefill_end_index < task.need_prefill_tokens
                self._hit_prefix_cache |= task.num_cached_tokens > 0
        lengths_before = {name: len(stream.tokens) for name, stream in self._streams.items()}
        counts_before = [len(stream.request.output_token_ids) for stream in self._streams.values()]
        with self._around_step():
            results = self._engine.execute()
        for stream, before in zip(self._streams.values(), counts_before, strict=True):
            stream.results += len(stream.request.output_token_ids) > before
        for result in results:
            self._receive(self._streams[result.request_id], result)
        # Older commits drop an aborted request, and send no result to say so.
        for name in self._aborted - set(self._engine.scheduler.requests):
            self._streams[name].finish_reason = self._streams[name].finish_reason or "abort"
        observed, slots = self._observer.take(self._scripts)
        if overlaps(self._engine.runner):  # The output lags by one step.
            observed, self._awaiting_output = self._awaiting_output, observed
        request_steps = []
        for name, stream in self._streams.items():
            new_tokens = stream.tokens[lengths_before[name] :]
            has_budget = getattr(stream.params, "thinking_budget", None) is not None
            if new_tokens or name in observed:
                step = observed.get(name, ObservedStep())
                if new_tokens and has_budget and not stream.finish_reason:
                    # The verifier's run is cut short at a token that closes reasoning.
                    step.accepted = min(step.accepted, len(new_tokens) - 1)
                stream.steps.append(step)
                request_steps.append(RequestStep(name, new_tokens=new_tokens, **vars(step)))
        return Step(request_steps, slots)

    def _receive(self, stream: _Stream, result: Any) -> None:
        """Add a result to a request's output, leaving out the end token and its logprobs."""
        tokens, params = list(result.outputs.token_ids), stream.params
        if stream.detokenizer:
            stream.detokenizer.receive(result)
        if result.finished:
            stream.last_result = result
            stream.finish_reason = finish_reason(stream.request, result, stream.tokens + tokens)
        if result.finished and tokens[-1:] == [self._driver.loader.end_token]:
            tokens.pop()
        stream.tokens += tokens
        stream.logprobs += _logprobs(result.outputs.top_logprobs, params.logprobs)[: len(tokens)]
        stream.draft_logprobs += _logprobs(result.outputs.draft_top_logprobs, params.draft_logprobs)

    def output(self, name: str) -> Output:
        stream = self._streams[name]
        return Output(
            list(stream.tokens),
            stream.finish_reason,
            list(stream.logprobs),
            list(stream.draft_logprobs),
            *draft_totals(stream.last_result, stream.results, stream.steps, self._settings.drafts),
            text=stream.detokenizer.text if stream.detokenizer else None,
        )

    def params_set(self) -> list[str]:
        requests = (stream.request for stream in self._streams.values())
        return sorted(
            {name for request in requests for name in fields_set(request.sampling_params)}
        )

    def poison(self) -> None:
        if self._has_engine:
            self._observer.poison()

    def held_blocks(self) -> int:
        return self._engine.held_blocks()

    def effective_features(self) -> dict[str, int]:
        runner = self._engine.runner
        return {
            "drafts": runner.speculative_config.num_speculative_tokens if runner.proposer else 0,
            "async_scheduling": int(overlaps(runner)),
            "reorder": int(getattr(runner.share_inputs, "enable_pd_reorder", False)),
            "chunked_prefill": int(self._chunked_prefill),
            "prefix_cache": int(self._hit_prefix_cache),
            "preemption": int(self._preempted),
        }


def _logprobs(logprobs_lists: Any, top_count: int | None) -> list[Logprob]:
    """Convert FastDeploy's `LogprobsLists`, in which each row begins with the sampled token."""
    if logprobs_lists is None or top_count is None:
        return []
    rows = zip(
        logprobs_lists.logprob_token_ids,
        logprobs_lists.logprobs,
        logprobs_lists.sampled_token_ranks,
        strict=True,
    )
    return [
        Logprob(ids[0], values[0], rank, (*ids[1 : top_count + 1],), (*values[1 : top_count + 1],))
        for ids, values, rank in rows
    ]
