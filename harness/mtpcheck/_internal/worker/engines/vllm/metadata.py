"""The `metadata` law's driver: vLLM's attention layers and builders, under each model runner."""

import re
import textwrap
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from vllm.config import CUDAGraphMode
from vllm.sampling_params import SamplingParams
from vllm.v1.core.sched.output import SchedulerOutput

from mtpcheck._internal.scenarios.capabilities import MetadataCapabilities
from mtpcheck._internal.scenarios.metadata import MOST_CONTEXT, MOST_QUERY, MetadataScenario, Span
from mtpcheck._internal.worker.engines.definitions import find
from mtpcheck._internal.worker.engines.protocol import (
    Built,
    MetadataDriver,
    MetadataStep,
    MissingError,
    UnsupportedError,
)
from mtpcheck._internal.worker.engines.reflection import call_with, member
from mtpcheck._internal.worker.engines.tiny_config import DRAFT_TOKENS
from mtpcheck._internal.worker.engines.vllm.host import gpu_errors_as_unsupported
from mtpcheck._internal.worker.engines.vllm.layers import BASIC_LAYERS, other_layers
from mtpcheck._internal.worker.engines.vllm.standalone_runner import (
    V2_VARIANT,
    StandaloneRunners,
    layer_name,
    mla_sizes_in_config,
    new_request,
    run_until_attention,
)

_LONGEST = MOST_CONTEXT + MOST_QUERY
#: A kind of layer is supported if it gets through these steps: a prefill, a decode, and a mix.
#: Each has its requests and its number of padding rows.
_TRIAL_STEPS = (
    ((Span(0, 5),), 0),
    ((Span(20, 1), Span(7, 1)), 1),
    ((Span(20, 3), Span(0, 1), Span(33, 6)), 0),
)


class _PreparedRunner(NamedTuple):
    runner: Any
    #: Builds the step's metadata. It returns the metadata by layer name, and the drafter's.
    build: Callable[[], Any]


class VllmMetadata(MetadataDriver):
    def __init__(self, factories: Sequence[StandaloneRunners]) -> None:
        self._factories = {V2_VARIANT: factories[-1]} if factories[-1].version == "v2" else {}
        self._factories[""] = factories[0]
        self._variants = (V2_VARIANT,) if len(factories) > 1 else ()
        self._v1_runner = lru_cache(maxsize=8)(self._make_v1_runner)
        self._v2_runner = cache(StandaloneRunners.runner)
        #: The kinds of layer that the v2 runner has at present, and the drafter's group.
        self._v2_groups: tuple[tuple[str, ...], int] | None = None
        self._layers = dict(BASIC_LAYERS)
        self._try_kind("full")  # If this fails, the adapter is out of date.
        unsupported = {}
        for kind, make in other_layers():
            try:
                if isinstance(make, Exception):
                    raise make
                self._layers[kind] = make
                self._try_kind(kind)
            except MissingError:  # To leave the kind out would pass with less checked.
                raise
            except Exception as error:
                self._layers.pop(kind, None)
                unsupported[kind] = _summarise(error)
        self.capabilities = MetadataCapabilities(
            kinds=tuple(self._layers),
            variants=self._variants,
            unsupported=unsupported,
            reuses_runner=True,
        )

    def _try_kind(self, kind: str) -> None:
        """Build metadata for a kind of layer in each trial step. Raise if that fails."""
        for variant in ("", *self._variants):
            for spans, padding in _TRIAL_STEPS:
                self.prepare(MetadataScenario((kind,), 0, spans, padding, variant)).run()

    def construct(self, kind: str) -> object:
        factory = self._factories[""]
        factory.config.compilation_config.static_forward_context.pop(name := layer_name(9), None)
        with factory.current():
            layer = self._layers[kind](factory.config, name)
        factory.config.compilation_config.static_forward_context.pop(name, None)
        return layer

    def prepare(self, scenario: MetadataScenario) -> MetadataStep:
        if (factory := self._factories.get(scenario.variant)) is None:
            raise UnsupportedError(f"this vLLM has no model that is {scenario.variant}")
        try:
            with factory.current():
                prepare_inputs = self._prepare_v2 if factory.version == "v2" else self._prepare_v1
                runner, run = prepare_inputs(factory, scenario)
        except MissingError:
            raise
        except Exception as error:
            # This is no finding: no builder has run yet, and no real model has these groups.
            raise UnsupportedError(f"{type(error).__name__}: {error}") from error

        def build() -> Built:
            with factory.current(), mla_sizes_in_config(runner), gpu_errors_as_unsupported():
                by_layer, drafter = run()
            return Built([by_layer[layer_name(n)] for n in range(len(scenario.groups))], drafter)

        builders = [groups[0].get_metadata_builder() for groups in runner.attn_groups]
        return MetadataStep(builders, build)

    def _make_v1_runner(
        self, factory: StandaloneRunners, kinds: tuple[str, ...], drafter: int
    ) -> Any:
        runner = factory.runner()
        factory.set_layers(runner, [self._layers[kind] for kind in kinds], drafter)
        return runner

    def _prepare_v1(
        self, factory: StandaloneRunners, scenario: MetadataScenario
    ) -> _PreparedRunner:
        """Prepare a step's inputs on the v1 runner."""
        runner = self._v1_runner(factory, scenario.groups, scenario.drafter)
        schedule = _schedule(scenario, runner, finished=set(runner.requests))
        runner._update_states(schedule)
        lengths = [schedule.num_scheduled_tokens[name] for name in runner.input_batch.req_ids]
        runner._prepare_inputs(schedule, np.array(lengths, dtype=np.int32))
        sizes = {
            "num_reqs": len(lengths),
            "num_reqs_padded": len(lengths) + scenario.padding,
            "num_tokens": sum(lengths),
            "num_tokens_unpadded": sum(lengths),
            "num_tokens_padded": sum(lengths) + _padding_tokens(scenario),
            "max_query_len": max(lengths),
        }
        slots, _ = call_with(runner._get_slot_mappings, **sizes)
        build = runner._build_attention_metadata
        return _PreparedRunner(runner, lambda: call_with(build, **sizes, slot_mappings=slots))

    def _prepare_v2(
        self, factory: StandaloneRunners, scenario: MetadataScenario
    ) -> _PreparedRunner:
        """Prepare a step's inputs on the v2 runner.

        Besides the metadata of its own group, v2's drafter receives the step's input batch. That
        batch is therefore what the law sees as the drafter's metadata.
        """
        runner = self._v2_runner(factory)
        if self._v2_groups != (groups := (scenario.groups, scenario.drafter)):
            self._v2_groups = None
            factory.set_layers(
                runner, [self._layers[kind] for kind in scenario.groups], scenario.drafter
            )
            self._v2_groups = groups
        for name in list(runner.req_states.req_id_to_index):
            member(runner, "_remove_request", "req_id", "remove_request", "req_states")(name)
        runner.req_states.free_indices.sort()  # A request then gets the same row every time.
        schedule = _schedule(scenario, runner, finished=set())
        manager = runner.cudagraph_manager
        padded = find(type(manager).__module__, "BatchExecutionDescriptor")(
            cg_mode=CUDAGraphMode.FULL if scenario.padding else CUDAGraphMode.NONE,
            num_tokens=schedule.total_num_scheduled_tokens + _padding_tokens(scenario),
            num_reqs=len(scenario.requests) + scenario.padding,
        )
        with patch.object(manager, "dispatch", lambda *args, **kwargs: padded):
            arguments = run_until_attention(runner, schedule)
        return _PreparedRunner(
            runner, lambda: (runner.model_state.prepare_attn(**arguments), arguments["input_batch"])
        )


def _padding_tokens(scenario: MetadataScenario) -> int:
    """Count the tokens in the padding rows.

    In a CUDA graph for decoding, every row has the same number of tokens, even a padding row.
    """
    first, *others = {span.query for span in scenario.requests}
    return scenario.padding * (first if not others and first <= 1 + DRAFT_TOKENS else 1)


def _summarise(error: Exception) -> str:
    """Summarise an error in one short line, without the path of any module."""
    kind = "" if isinstance(error, UnsupportedError) else f"{type(error).__name__}: "
    message = re.sub(r" ?\(/[^)]*\)?", "", " ".join(str(error).split()))
    return kind + textwrap.shorten(message, 110, placeholder="...")


def _schedule(scenario: MetadataScenario, runner: Any, finished: set[str]) -> Any:
    """Make a scheduler output that admits the scenario's requests, each with its own blocks."""
    schedule = SchedulerOutput.make_empty()
    schedule.finished_req_ids = finished
    specs = [groups[0].kv_cache_spec for groups in runner.attn_groups]
    block_counts = [
        1 + DRAFT_TOKENS if hasattr(spec, "mamba_type") else -(-_LONGEST // spec.block_size)
        for spec in specs
    ]
    for number, span in enumerate(scenario.requests):
        first_blocks = [10 + 64 * group + 4 * number for group in range(len(block_counts))]
        request = new_request(
            str(number),
            [2] * (span.context + span.query),
            SamplingParams(temperature=0),
            tuple(
                [*range(first, first + count)]
                for first, count in zip(first_blocks, block_counts, strict=True)
            ),
            num_computed_tokens=span.context,
        )
        schedule.scheduled_new_reqs.append(request)
        schedule.num_scheduled_tokens[request.req_id] = span.query
        schedule.total_num_scheduled_tokens += span.query
    return schedule
