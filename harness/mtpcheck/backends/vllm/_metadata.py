"""vLLM's attention layers and builders, under its own model runner. No weights are loaded."""

import importlib.util
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from vllm.config import set_current_vllm_config
from vllm.model_executor.layers.attention import Attention
from vllm.sampling_params import SamplingParams
from vllm.v1.core.sched.output import NewRequestData, SchedulerOutput
from vllm.v1.kv_cache_interface import KVCacheConfig, KVCacheGroupSpec
from vllm.v1.worker.gpu_model_runner import GPUModelRunner
from vllm.v1.worker.utils import prepare_kernel_block_sizes

from mtpcheck.backends._base import Built, MetadataDriver, MetadataStep
from mtpcheck.backends._reflect import call_with
from mtpcheck.scenarios._metadata import MetadataScenario

_SINK_MODULE = "vllm.model_executor.layers.attention.static_sink_attention"


class VllmMetadata(MetadataDriver):
    def __init__(self, config: Any) -> None:
        self._config = config
        self._layers: dict[str, Callable[..., Any]] = {
            "full": Attention,
            "sliding-window": partial(Attention, per_layer_sliding_window=32),
        }
        if importlib.util.find_spec(_SINK_MODULE):
            sink = importlib.import_module(_SINK_MODULE).StaticSinkAttention
            self._layers["static-sink"] = partial(sink, sink_len=config.cache_config.block_size)
        else:
            self.out_of_reach = {"static-sink": f"this vLLM has no {_SINK_MODULE}"}
        self.kinds = list(self._layers)
        self._runner = lru_cache(maxsize=64)(self._make_runner)

    def construct(self, kind: str) -> object:
        self._config.compilation_config.static_forward_context.clear()
        with set_current_vllm_config(self._config):
            return self._layer(kind, 0)

    def prepare(self, scenario: MetadataScenario) -> MetadataStep:
        runner = self._runner(scenario.groups, scenario.drafter)
        schedule = _schedule(scenario, finished=set(runner.requests))
        runner._update_states(schedule)
        lengths = [schedule.num_scheduled_tokens[name] for name in runner.input_batch.req_ids]
        runner._prepare_inputs(schedule, np.array(lengths, dtype=np.int32))
        sizes = {
            "num_reqs": len(lengths),
            "num_reqs_padded": len(lengths) + scenario.padding,
            "num_tokens": sum(lengths),
            "num_tokens_unpadded": sum(lengths),
            "num_tokens_padded": sum(lengths) + scenario.padding,
            "max_query_len": max(lengths),
        }
        slot_mappings, _ = call_with(runner._get_slot_mappings, **sizes)

        def run() -> Built:
            by_layer, drafter = call_with(
                runner._build_attention_metadata, **sizes, slot_mappings=slot_mappings
            )
            return Built([by_layer[_name(n)] for n in range(len(scenario.groups))], drafter)

        return MetadataStep([g[0].get_metadata_builder() for g in runner.attn_groups], run)

    def _layer(self, kind: str, number: int) -> Any:
        return self._layers[kind](
            num_heads=2,
            head_size=32,
            scale=1.0,
            cache_config=self._config.cache_config,
            prefix=_name(number),
        )

    def _make_runner(self, kinds: tuple[str, ...], drafter: int) -> Any:
        """A runner with one layer in each KV cache group, set up as far as its builders."""
        config = self._config
        config.compilation_config.static_forward_context.clear()
        with set_current_vllm_config(config):
            runner = GPUModelRunner(config, torch.device("cpu"))
            groups = [
                KVCacheGroupSpec([_name(n)], self._layer(kind, n).get_kv_cache_spec(config))
                for n, kind in enumerate(kinds)
            ]
            runner.drafter._draft_attn_layer_names = {_name(drafter)}
            cache = KVCacheConfig(num_blocks=256, kv_cache_tensors=[], kv_cache_groups=groups)
            runner.kv_cache_config = cache
            runner.initialize_attn_backend(cache)
            block_sizes = prepare_kernel_block_sizes(cache, runner.attn_groups)
            runner.initialize_metadata_builders(cache, block_sizes)
            runner.may_reinitialize_input_batch(cache, block_sizes)
        return runner


def _name(number: int) -> str:
    return f"model.layers.{number}.self_attn.attn"


def _schedule(scenario: MetadataScenario, finished: set[str]) -> Any:
    schedule = SchedulerOutput.make_empty()
    schedule.finished_req_ids = finished
    for number, span in enumerate(scenario.requests):
        first_blocks = [10 + 64 * group + 4 * number for group in range(len(scenario.groups))]
        request = NewRequestData(
            req_id=str(number),
            prompt_token_ids=[2] * (span.context + span.query),
            mm_features=[],
            sampling_params=SamplingParams(temperature=0),
            pooling_params=None,
            block_ids=tuple([first, first + 1, first + 2] for first in first_blocks),
            num_computed_tokens=span.context,
            lora_request=None,
        )
        schedule.scheduled_new_reqs.append(request)
        schedule.num_scheduled_tokens[request.req_id] = span.query
        schedule.total_num_scheduled_tokens += span.query
    return schedule
