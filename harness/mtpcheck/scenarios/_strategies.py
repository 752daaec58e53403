"""Hypothesis strategies for scenarios. Each takes the choices that the engine offers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from hypothesis import strategies as st

from mtpcheck.scenarios import _batch, _metadata
from mtpcheck.scenarios._batch import BatchScenario, Kind, Op
from mtpcheck.scenarios._decoding_plan import decoding_scenarios, planned_decoding
from mtpcheck.scenarios._metadata import MetadataScenario, Span
from mtpcheck.scenarios._sampling_plan import planned_sampling, sampling_scenarios

Choices = Mapping[str, Any]


def batch_scenarios(choices: Choices) -> st.SearchStrategy[BatchScenario]:
    """Rounds in which requests leave, enter and move: a walk of the batch's state machine."""
    picks = st.integers(0, _batch.MOST_LIVE - 1)

    def wishes(ops: st.SearchStrategy[Op], most: int) -> st.SearchStrategy[list[Any]]:
        return st.lists(st.tuples(ops, picks, picks), max_size=most)

    def kinds(*names: Kind) -> st.SearchStrategy[Kind]:
        return st.sampled_from(names)

    phases = st.sampled_from(["prefill", "decode"])
    enters = st.builds(Op, kinds("add", "add", "add", "resume"), phase=phases, plain=st.booleans())
    # One token each is the simplest step, so that is what a count shrinks to.
    count = st.sampled_from([1, *range(2, _batch.MOST_TOKENS + 1), 0])
    counts = st.tuples(*[count] * _batch.MOST_LIVE)
    recovers = st.builds(Op, kinds("recover"), counts=counts, logprobs=st.booleans())
    one_round = st.tuples(
        wishes(st.builds(Op, kinds(*_batch.LEAVES)), 2),
        wishes(enters, 4),
        wishes(st.builds(Op, kinds("reorder", "reorder", "condense", "advance", "swap")), 3),
        wishes(recovers, 1 if choices["recovery"] else 0),
    )
    walk = st.lists(one_round, min_size=1, max_size=5).map(lambda r: chain(*chain(*r)))
    return st.builds(_batch.legal_scenario, walk, st.sampled_from([True] * 7 + [False]))


@st.composite
def metadata_scenarios(draw: st.DrawFn, choices: Choices) -> MetadataScenario:
    groups = draw(st.lists(st.sampled_from(choices["kinds"]), min_size=1, max_size=3))
    spans = st.builds(
        Span, st.integers(0, _metadata.MOST_CONTEXT), st.integers(1, _metadata.MOST_QUERY)
    )
    return MetadataScenario(
        groups=tuple(groups),
        drafter=draw(st.integers(0, 2)) % len(groups),
        requests=tuple(draw(st.lists(spans, min_size=1, max_size=_metadata.MOST_REQUESTS))),
        padding=draw(st.integers(0, _metadata.MOST_PADDING)),
    )


@dataclass(frozen=True)
class Source:
    """Where a law's scenarios come from: a strategy, and those that every run has."""

    drawn: Callable[[Choices], st.SearchStrategy[Any]]
    planned: Callable[[Choices, int, int], Sequence[Any]] = lambda choices, strength, seed: ()


SOURCES = {
    "batch": Source(batch_scenarios),
    "metadata": Source(metadata_scenarios),
    "decoding": Source(decoding_scenarios, planned_decoding),
    "sampling": Source(sampling_scenarios, planned_sampling),
}
