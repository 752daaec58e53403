"""vLLM's attention layers and builders, under each of its model runners."""

import re
import sys
import textwrap
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any
from unittest.mock import patch

import numpy as np
from vllm.config import CUDAGraphMode
from vllm.sampling_params import SamplingParams
from vllm.v1.core.sched.output import SchedulerOutput

from mtpcheck._internal.scenarios.capabilities import MetadataCapabilities
from mtpcheck._internal.scenarios.metadata import MOST_CONTEXT, MOST_QUERY, MetadataScenario, Span
from mtpcheck._internal.worker.engines.protocol import (
    Built,
    MetadataDriver,
    MetadataStep,
    UnsupportedError,
)
from mtpcheck._internal.worker.engines.reflection import call_with
from mtpcheck._internal.worker.engines.tiny_config import DRAFT_TOKENS
from mtpcheck._internal.worker.engines.vllm.host import no_gpu_is_no_bug
from mtpcheck._internal.worker.engines.vllm.layers import PLAIN, further_kinds
from mtpcheck._internal.worker.engines.vllm.standalone_runner import (
    NEWER,
    BareRunners,
    described,
    layer_name,
    new_request,
    prepared_step,
)

_LONGEST = MOST_CONTEXT + MOST_QUERY
# A kind of layer is within reach if it gets through these: a prompt, decoding, and a mix.
_TRIALS = (
    ((Span(0, 5),), 0),
    ((Span(20, 1), Span(7, 1)), 1),
    ((Span(20, 3), Span(0, 1), Span(33, 6)), 0),
)


class VllmMetadata(MetadataDriver):
    def __init__(self, designs: Sequence[BareRunners]) -> None:
        self._designs = {NEWER: designs[-1]} if designs[-1].design == "v2" else {}
        self._designs[""] = designs[0]
        self._variants = (NEWER,) if len(designs) > 1 else ()
        self._older = lru_cache(maxsize=8)(self._make_older)
        self._newer = cache(BareRunners.runner)
        self._groups: tuple[tuple[str, ...], int] | None = None  # that the newer runner has now
        self._layers = dict(PLAIN)
        self._try("full")  # if this fails, the adapter has fallen behind
        unsupported = {}
        for kind, make in further_kinds():
            try:
                if isinstance(make, Exception):
                    raise make
                self._layers[kind] = make
                self._try(kind)
            except Exception as error:
                self._layers.pop(kind, None)
                unsupported[kind] = _in_short(error)
        self.capabilities = MetadataCapabilities(
            kinds=tuple(self._layers), variants=self._variants, unsupported=unsupported
        )

    def _try(self, kind: str) -> None:
        for variant in ("", *self._variants):
            for spans, padding in _TRIALS:
                self.prepare(MetadataScenario((kind,), 0, spans, padding, variant)).run()

    def construct(self, kind: str) -> object:
        bare = self._designs[""]
        bare.config.compilation_config.static_forward_context.pop(name := layer_name(9), None)
        with bare.current():
            layer = self._layers[kind](bare.config, name)
        bare.config.compilation_config.static_forward_context.pop(name, None)
        return layer

    def prepare(self, scenario: MetadataScenario) -> MetadataStep:
        if (bare := self._designs.get(scenario.variant)) is None:
            raise UnsupportedError(f"this vLLM has no model that is {scenario.variant}")
        try:
            with bare.current():
                begin = self._in_newer if bare.design == "v2" else self._in_older
                runner, run = begin(bare, scenario)
        except Exception as error:  # no builder has built yet, and the groups are made up
            raise UnsupportedError(f"{type(error).__name__}: {error}") from error

        def build() -> Built:
            with bare.current(), described(runner), no_gpu_is_no_bug():
                by_layer, drafter = run()
            return Built([by_layer[layer_name(n)] for n in range(len(scenario.groups))], drafter)

        return MetadataStep([g[0].get_metadata_builder() for g in runner.attn_groups], build)

    def _make_older(self, bare: BareRunners, kinds: tuple[str, ...], drafter: int) -> Any:
        runner = bare.runner()
        bare.regroup(runner, [self._layers[kind] for kind in kinds], drafter)
        return runner

    def _in_older(self, bare: BareRunners, scenario: MetadataScenario) -> tuple[Any, Any]:
        runner = self._older(bare, scenario.groups, scenario.drafter)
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
        return runner, lambda: call_with(build, **sizes, slot_mappings=slots)

    def _in_newer(self, bare: BareRunners, scenario: MetadataScenario) -> tuple[Any, Any]:
        """Its drafter is handed the step's batch itself, beside the metadata of its own group."""
        runner = self._newer(bare)
        if self._groups != (groups := (scenario.groups, scenario.drafter)):
            self._groups = None
            bare.regroup(runner, [self._layers[kind] for kind in scenario.groups], scenario.drafter)
            self._groups = groups
        for name in list(runner.req_states.req_id_to_index):
            runner._remove_request(name)
        runner.req_states.free_indices.sort()  # so that a request has the same row every time
        schedule = _schedule(scenario, runner, finished=set())
        manager = runner.cudagraph_manager
        padded = sys.modules[type(manager).__module__].BatchExecutionDescriptor(
            cg_mode=CUDAGraphMode.FULL if scenario.padding else CUDAGraphMode.NONE,
            num_tokens=schedule.total_num_scheduled_tokens + _padding_tokens(scenario),
            num_reqs=len(scenario.requests) + scenario.padding,
        )
        with patch.object(manager, "dispatch", lambda *args, **kwargs: padded):
            given = prepared_step(runner, schedule)
        return runner, lambda: (runner.model_state.prepare_attn(**given), given["input_batch"])


def _padding_tokens(scenario: MetadataScenario) -> int:
    """A graph for decoding has equally many tokens in each row, padded or not."""
    first, *others = {span.query for span in scenario.requests}
    return scenario.padding * (first if not others and first <= 1 + DRAFT_TOKENS else 1)


def _in_short(error: Exception) -> str:
    kind = "" if isinstance(error, UnsupportedError) else f"{type(error).__name__}: "
    said = re.sub(r" ?\(/[^)]*\)?", "", " ".join(str(error).split()))  # less a module's path
    return kind + textwrap.shorten(said, 110, placeholder="...")


def _schedule(scenario: MetadataScenario, runner: Any, finished: set[str]) -> Any:
    schedule = SchedulerOutput.make_empty()
    schedule.finished_req_ids = finished
    specs = [groups[0].kv_cache_spec for groups in runner.attn_groups]
    counts = [
        1 + DRAFT_TOKENS if hasattr(spec, "mamba_type") else -(-_LONGEST // spec.block_size)
        for spec in specs
    ]
    for number, span in enumerate(scenario.requests):
        firsts = [10 + 64 * group + 4 * number for group in range(len(counts))]
        request = new_request(
            str(number),
            [2] * (span.context + span.query),
            SamplingParams(temperature=0),
            tuple([*range(at, at + count)] for at, count in zip(firsts, counts, strict=True)),
            num_computed_tokens=span.context,
        )
        schedule.scheduled_new_reqs.append(request)
        schedule.num_scheduled_tokens[request.req_id] = span.query
        schedule.total_num_scheduled_tokens += span.query
    return schedule
