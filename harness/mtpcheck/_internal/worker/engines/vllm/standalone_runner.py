"""Makes model runners that have no engine around them, no real weights and no KV cache."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from unittest.mock import patch

import torch
from vllm.config import set_current_vllm_config
from vllm.v1.core.sched.output import NewRequestData
from vllm.v1.kv_cache_interface import KVCacheConfig
from vllm.v1.worker.utils import prepare_kernel_block_sizes
from vllm.v1.worker.workspace import init_workspace_manager

from mtpcheck._internal.scenarios.batch import CAPACITY
from mtpcheck._internal.worker.engines import tiny_config
from mtpcheck._internal.worker.engines.definitions import find
from mtpcheck._internal.worker.engines.protocol import Options, UnsupportedError
from mtpcheck._internal.worker.engines.reflection import call_with, parameters_of
from mtpcheck._internal.worker.engines.vllm import host, runners
from mtpcheck._internal.worker.engines.vllm.engine import EngineFactory, write_weightless_model

#: The variant of a scenario that runs on the v2 runner. Replay files store this text.
V2_VARIANT = "run by the v2 runner"
_BLOCKS = 256
#: Makes an attention layer from a vLLM config and the layer's name.
MakeLayer = Callable[[Any, str], Any]


def layer_name(number: int) -> str:
    return f"model.layers.{number}.self_attn.attn"


class StandaloneRunners:
    """Makes standalone model runners of one version, v1 or v2."""

    def __init__(self, options: Options, version: str) -> None:
        self._options, self.version = options, version
        self.device = torch.device("cuda:0" if options.device == "cuda" else "cpu")
        self.config = self.configure(CAPACITY)
        with self.current():
            host.init_single_process_groups(options.scratch)
            init_workspace_manager(self.device)
        if self.device.type == "cpu":
            host.stand_in_for_operators()

    def configure(self, capacity: int) -> Any:
        """Make a config for a runner with `capacity` rows."""
        options, model = self._options, dict[str, Any]()
        if not options.model:
            sizes = tiny_config.VOCAB_SIZE, tiny_config.MAX_LEN
            model["model"] = write_weightless_model(options.scratch / "model", *sizes)
        config = EngineFactory(options, self.version).config(
            tiny_config.DRAFT_TOKENS,
            **model,
            load_format="dummy",
            enable_prefix_caching=False,
            # Scenarios are made for these sizes.
            block_size=16,
            max_model_len=tiny_config.MAX_LEN,
            max_num_batched_tokens=256,
            max_num_seqs=capacity,
        )
        config.cache_config.mamba_block_size = tiny_config.MAX_LEN
        config.cache_config.num_gpu_blocks = _BLOCKS
        with suppress(UnsupportedError):  # Older releases have only one layout.
            record = find("vllm.v1.attention.backends.utils", "record_kv_cache_layout")
            record(config.cache_config, "LBHNC")
        return config

    def current(self, config: Any = None) -> Any:
        """Return a context in which vLLM uses this runner version and config."""
        runners.select(self.version)
        return set_current_vllm_config(config or self.config)

    def runner(self, config: Any = None) -> Any:
        """Make a runner. A v2 runner also loads a model, as only that creates its samplers."""
        config = config or self.config
        config.compilation_config.static_forward_context.clear()
        with self.current(config), patch("gc.collect", lambda *args: 0):
            runner = runners.runner_class(self.version)(config, self.device)
            if self.version == "v2":
                runner.load_model()
        return runner

    def set_layers(self, runner: Any, layers: Sequence[MakeLayer], drafter: int) -> None:
        """Give a runner these layers, each in its own KV cache group, and make their builders.

        `drafter` is the index of the layer that belongs to the drafter.
        """
        config = runner.vllm_config
        config.compilation_config.static_forward_context.clear()
        with self.current(config), self.device:
            instances = [make(config, layer_name(n)) for n, make in enumerate(layers)]
        runner.standalone_layers = instances
        with self.current(config), mla_sizes_in_config(runner):
            groups = [
                _kv_cache_group(layer_name(n), layer, config) for n, layer in enumerate(instances)
            ]
            cache = KVCacheConfig(_BLOCKS, kv_cache_tensors=[], kv_cache_groups=groups)
            if self.version == "v2":
                runner.speculator.draft_attn_layer_names = {layer_name(drafter)}
                module = sys.modules[type(runner).__module__]
                recurrent = any(hasattr(layer, "mamba_type") for layer in instances)
                with patch.object(type(config.model_config), "is_hybrid", recurrent):
                    runner.model_state = module.init_model_state(
                        config, runner.model, None, self.device
                    )
                with patch.object(module, "init_kv_cache", lambda *args, **kwargs: {}):
                    runner.initialize_kv_cache(cache)
                return
            runner.drafter._draft_attn_layer_names = {layer_name(drafter)}
            runner.kv_cache_config = cache
            runner.initialize_attn_backend(cache)
            block_sizes = prepare_kernel_block_sizes(cache, runner.attn_groups)
            runner.initialize_metadata_builders(cache, block_sizes)
            arguments = {"kv_cache_config": cache, "kernel_block_sizes": block_sizes}
            call_with(runner.may_reinitialize_input_batch, **arguments)


@contextmanager
def mla_sizes_in_config(runner: Any) -> Iterator[None]:
    """Put the sizes of the runner's MLA layers in the model's config, where builders read them."""
    model, layers = runner.vllm_config.model_config, runner.standalone_layers
    with ExitStack() as stack:
        for layer in (layer for layer in layers if hasattr(layer, "kv_lora_rank")):
            for name in ("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"):
                setattr(model.hf_text_config, name, getattr(layer, name))
            model.hf_text_config.index_topk = 128
            size = layer.head_size
            stack.enter_context(patch.object(type(model), "get_head_size", return_value=size))
        yield


def _kv_cache_group(name: str, layer: Any, config: Any) -> Any:
    with patch.object(config.cache_config, "block_size", getattr(layer, "least_block_size", 16)):
        if hasattr(layer, "get_kv_cache_config"):
            group = find(KVCacheConfig.__module__, "KVCacheGroup")
            return group.from_layers({name: layer.get_kv_cache_config(config)})
        group = find(KVCacheConfig.__module__, "KVCacheGroupSpec")
        return group([name], layer.get_kv_cache_spec(config))


def new_request(name: str, prompt: list[int], params: Any, blocks: Any, **overrides: Any) -> Any:
    """Make the `NewRequestData` with which a scheduler admits a request."""
    defaults = {"prefill_token_ids": prompt, "num_computed_tokens": 0, "lora_request": None}
    return call_with(
        NewRequestData,
        req_id=name,
        prompt_token_ids=prompt,
        mm_features=[],
        sampling_params=params,
        pooling_params=None,
        block_ids=blocks,
        **defaults | overrides,
    )


class _InputsReady(BaseException):
    """Interrupts `execute_model` once the step's inputs are ready."""


def run_until_attention(runner: Any, schedule: Any) -> Mapping[str, Any]:
    """Run a v2 runner's step up to `prepare_attn`, and return that call's arguments by name."""
    state, arguments = runner.model_state, dict[str, Any]()
    names = parameters_of(state.prepare_attn)

    def stop(*args: Any, **kwargs: Any) -> None:
        arguments.update(zip(names, args, strict=False), **kwargs)
        raise _InputsReady

    with patch.object(state, "prepare_attn", stop), suppress(_InputsReady):
        runner.execute_model(schedule)
    return arguments
