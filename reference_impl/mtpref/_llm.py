"""The engine's front door, and its loop: plan a step, launch it, read it."""

import os
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from mtpref._config import EngineConfig
from mtpref._errors import RequestError
from mtpref._outputs import RequestOutput, StepOutput
from mtpref._params import SamplingParams
from mtpref.engine._admission import check_request, token_list
from mtpref.engine._readback import LaunchedStep
from mtpref.engine._request import Request
from mtpref.engine._runner import ModelRunner
from mtpref.engine._scheduler import Scheduler
from mtpref.models._builtin import builtin_model
from mtpref.models._checkpoint import load_model
from mtpref.models._config import ModelConfig

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_DEFAULT_MAX_MODEL_LEN = 4096
_DEFAULT_POOL_TOKENS = 8192


class LLM:
    """An engine for one model. Prompts and outputs are token ids.

    Args:
        model: A checkpoint folder in Hugging Face format, or None for the built-in model.
        num_speculative_tokens: Drafts a step, up to 8. 0 turns speculation off.
        num_mtp_layers: How many of the checkpoint's MTP layers take turns to draft.
        mask_first_embedding: Zero the drafter's embedding at position 0, as vLLM does.
        feed_normed_state: Later drafts read the MTP layer's state after its last norm, not
            before. By default as is usual for the model's family.
        block_size: Tokens in a KV block.
        num_blocks: KV blocks of each group. By default 8,192 tokens, or one longest request.
        max_num_seqs: Requests that run at once.
        max_model_len: Longest prompt plus output. By default the model's, up to 4,096.
        max_prefill_tokens: Prompt tokens that run in one step. Longer prompts run in chunks.
        enable_prefix_caching: Share the KV blocks of equal prefixes.
        reorder: Move decoding requests in front of prefilling ones.
        async_scheduling: Plan and launch each step before the one before it is read.
        graphs: Pad decode steps to fixed shapes and, on CUDA, replay them as graphs.
            By default on with CUDA.
        kernels: "torch" or "triton". By default "triton" with CUDA.
        device: "cpu", "cuda" or "cuda:N".
        dtype: "float32", "bfloat16" or "float16".
        seed: Seeds the requests that have no seed of their own.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        *,
        num_speculative_tokens: int = 2,
        num_mtp_layers: int = 1,
        mask_first_embedding: bool = True,
        feed_normed_state: bool | None = None,
        block_size: int = 16,
        num_blocks: int | None = None,
        max_num_seqs: int = 32,
        max_model_len: int | None = None,
        max_prefill_tokens: int = 512,
        enable_prefix_caching: bool = True,
        reorder: bool = True,
        async_scheduling: bool = False,
        graphs: bool | None = None,
        kernels: str | None = None,
        device: str = "cpu",
        dtype: str = "float32",
        seed: int = 0,
    ) -> None:
        if dtype not in _DTYPES:
            raise ValueError(f"dtype must be one of {', '.join(_DTYPES)}, not {dtype!r}")
        on_gpu = _is_gpu(device)
        config = EngineConfig(
            num_speculative_tokens=num_speculative_tokens,
            num_mtp_layers=num_mtp_layers,
            mask_first_embedding=mask_first_embedding,
            block_size=block_size,
            max_num_seqs=max_num_seqs,
            max_prefill_tokens=max_prefill_tokens,
            enable_prefix_caching=enable_prefix_caching,
            reorder=reorder,
            async_scheduling=async_scheduling,
            graphs=on_gpu if graphs is None else graphs,
            kernels=kernels or ("triton" if on_gpu else "torch"),
            device=device,
            dtype=_DTYPES[dtype],
        )
        if model is None:
            network = builtin_model(device, config.dtype)
        else:
            network = load_model(Path(model), device, config.dtype)
        if feed_normed_state is None:
            feed_normed_state = network.config.mtp_feeds_normed
        config = replace(config, feed_normed_state=feed_normed_state)
        self._model_config = replace(network.config, mtp_feeds_normed=feed_normed_state)
        self._config = _fit_to_model(config, network.config, max_model_len, num_blocks)
        self._runner = ModelRunner(network, self._config)
        self._scheduler = Scheduler(self._config, network.config.groups)
        self._seeds = random.Random(seed)
        self._unread: LaunchedStep | None = None

    def generate(
        self,
        prompts: Sequence[Sequence[int]],
        sampling_params: SamplingParams | Sequence[SamplingParams] | None = None,
    ) -> list[RequestOutput]:
        """Run the prompts to their end, and return their outputs in the same order.

        If some are refused the others still run, and come with the `RequestError`.
        """
        params = SamplingParams() if sampling_params is None else sampling_params
        if isinstance(params, SamplingParams):
            params = [params] * len(prompts)
        if len(params) != len(prompts):
            raise RequestError(f"{len(prompts)} prompts came with {len(params)} sampling params")
        outputs, refusals = [], []
        try:
            for index, prompt in enumerate(prompts):
                request_id = str(index)
                while request_id in self._scheduler.requests:
                    request_id += "'"
                try:
                    outputs.append(self.add_request(request_id, prompt, params[index]))
                except RequestError as error:
                    outputs.append(RequestOutput(request_id, [], finish_reason="refused"))
                    refusals.append(str(error))
            while any(output.finish_reason is None for output in outputs):
                self.step()
        finally:  # An interrupted call leaves no request behind.
            for output in outputs:
                if output.finish_reason is None:
                    self.abort(output.request_id)
        if refusals:
            raise RequestError("; ".join(refusals), outputs)
        return outputs

    def add_request(
        self,
        request_id: str,
        prompt: Sequence[int],
        params: SamplingParams | None = None,
        *,
        draft_script: Sequence[int] = (),
    ) -> RequestOutput:
        """Queue a request, and return its output, which later steps fill in.

        `draft_script[i]` replaces the draft of output token i; -1 leaves it to the drafter.
        """
        params = params or SamplingParams()
        try:
            if not isinstance(request_id, str):
                raise RequestError("its id must be a string")
            if request_id in self._scheduler.requests:
                raise RequestError("an unfinished request has the same id")
            if not isinstance(params, SamplingParams):
                raise RequestError(f"params must be SamplingParams, not {type(params).__name__}")
            request = Request(
                request_id,
                token_list("the prompt", prompt),
                params,
                seed=self._seeds.getrandbits(64) if params.seed is None else int(params.seed),
                eos_token_ids=self._model_config.eos_token_ids,
                max_model_len=self._config.max_model_len,
                draft_script=token_list("draft_script", draft_script),
            )
            check_request(request, self._config, self._model_config.vocab_size)
        except RequestError as error:
            raise RequestError(f"request {request_id!r} is refused: {error}") from None
        self._scheduler.add(request)
        return request.output

    def abort(self, request_id: str) -> RequestOutput | None:
        """End a request and return its output so far, or None if it is not unfinished."""
        request = self._scheduler.requests.get(request_id)
        if request is None:
            return None
        request.output.finish_reason = "abort"
        self._scheduler.retire(request)
        self._drop_idle_step()
        return request.output

    def has_unfinished_requests(self) -> bool:
        return bool(self._scheduler.requests)

    def step(self) -> StepOutput:
        """Run one step. With async scheduling, what is returned is the step before it."""
        plan = self._scheduler.schedule()
        launched = self._runner.launch(plan) if plan.scheduled else None
        if self._config.async_scheduling:
            launched, self._unread = self._unread, launched
        if launched is None:
            return StepOutput()
        results, metadata = launched.read()
        steps, finished = self._scheduler.update(launched.plan, results)
        self._drop_idle_step()
        return StepOutput(steps, finished, launched.plan.preempted, metadata)

    def _drop_idle_step(self) -> None:
        """A step launched for requests that have all ended since is of no use."""
        if not self.has_unfinished_requests():
            self._unread = None


def _is_gpu(device: str) -> bool:
    kind, _, index = str(device).partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdigit()):
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device is {device!r}, but torch sees {torch.cuda.device_count()} GPUs")
    return kind == "cuda"


def _fit_to_model(
    config: EngineConfig, model: ModelConfig, max_model_len: int | None, num_blocks: int | None
) -> EngineConfig:
    """Fill in the settings whose defaults depend on the model."""
    if config.num_speculative_tokens and config.num_mtp_layers > len(model.mtp_layers):
        raise ValueError(
            f"the model has {len(model.mtp_layers)} MTP layers, and {config.num_mtp_layers} "
            "are asked for; num_speculative_tokens=0 needs none"
        )
    if max_model_len is None:
        max_model_len = min(model.max_positions, _DEFAULT_MAX_MODEL_LEN)
    config = replace(config, max_model_len=max_model_len)
    if max_model_len > model.max_positions:
        raise ValueError(
            f"max_model_len is {max_model_len}, but the model has {model.max_positions} positions"
        )
    if num_blocks is None:
        num_blocks = config.blocks_for(max(_DEFAULT_POOL_TOKENS, config.slots_for(max_model_len)))
    return replace(config, num_blocks=num_blocks)
