"""The toy targets and drafters of the `sampling` law, and the requests that sample from them.

A hostile row gets tokens of its own, which no ordinary token leads to. They count down to the
row, and both models agree on them, so a request's prompt decides when it meets the row:

    token      0 1 2 3 4 5     6     7     8
    leads to   any of 1 to 5   7     8     the hostile row
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.scenarios.sampling import (
    PROMPT,
    ROWS,
    VOCAB_SIZE,
    WIDE_TOKEN_IDS,
    HostileRow,
    Pair,
    SamplingScenario,
)
from mtpcheck._internal.worker.engines.protocol import Array
from mtpcheck._internal.worker.engines.toy_sampling import ToyModel

_STEEP = (0.6, 0.24, 0.1, 0.04, 0.015, 0.005)
#: The target's and the drafter's probabilities, before a model's seed shuffles the tokens.
_PROBABILITIES: dict[Pair, tuple[tuple[float, ...], tuple[float, ...]]] = {
    # The drafter is sure of one token, and half of its drafts are rejected. Resampling that can
    # give the rejected token again then moves the most mass.
    "far": ((0.45, 0.3, 0.14, 0.07, 0.03, 0.01), (0.94, 0.002, 0.004, 0.008, 0.016, 0.03)),
    # The first token is nearly always rejected, and the next two share the residual. That the
    # drafter passed over the second says much about its noise, and nothing about the third's.
    "rivals": ((0.005, 0.67, 0.3, 0.01, 0.008, 0.007), (0.51, 0.475, 0.002, 0.003, 0.004, 0.006)),
    # Any draft that is accepted is an impossible token. Both models rule out the last token.
    "disjoint": ((0.5, 0.3, 0.2, 0, 0, 0), (0, 0, 0, 0.6, 0.4, 0)),
    # The residual is empty, so only a mistake rejects a sampled draft, or skips the last token.
    "equal": (_STEEP, _STEEP),
}


class ToyRequest(NamedTuple):
    #: The index of its parameters in the scenario.
    group: int
    #: Those parameters, with a seed of its own.
    params: Params
    prompt: tuple[int, ...]
    #: The index of the output token at which it meets the hostile row, if it does.
    hostile_at: int | None


def toy_model(scenario: SamplingScenario) -> ToyModel:
    random = np.random.default_rng(scenario.model)
    shape = (VOCAB_SIZE if scenario.contextual else 1, VOCAB_SIZE)

    def shuffled(row: Array) -> Array:
        return random.permuted(np.broadcast_to(row, shape), axis=1)

    if scenario.pair == "close":
        # With evenly spread logits, every token is drawn often and every cut-off removes some
        # token. Drafts are often accepted, and often rejected.
        target = shuffled(np.linspace(-0.9, 1.1, VOCAB_SIZE))
        drafter = target + shuffled(np.linspace(-1.2, 1.2, VOCAB_SIZE))
    else:
        with np.errstate(divide="ignore"):
            target, drafter = np.log(_PROBABILITIES[scenario.pair])[
                :, shuffled(np.arange(VOCAB_SIZE))
            ]
    tables = {
        role: np.broadcast_to(rows, (VOCAB_SIZE, VOCAB_SIZE)).astype(np.float32, order="C")
        for role, rows in (("target", target), ("drafter", drafter))
    }
    if scenario.wide and scenario.contextual:
        # Each token's best successor is the next, so a greedy request passes through every block.
        tokens = np.arange(VOCAB_SIZE)
        shifts = tokens + 1 - tables["target"].argmax(axis=1)
        columns = (tokens - shifts[:, None]) % VOCAB_SIZE
        tables = {role: np.take_along_axis(table, columns, 1) for role, table in tables.items()}
    if hostile := scenario.hostile:
        tables = {role: _with_countdown(table, hostile) for role, table in tables.items()}
        # A sampler most often makes token 0 of a broken row. Ruled out, it shows at once.
        tables["target"][:, 0] = -np.inf
        tables[hostile.model][-1] = float(hostile.value)
    counting_down = range(1, len(tables["target"]) - VOCAB_SIZE + 1)
    wide_ids = (*WIDE_TOKEN_IDS, *counting_down) if scenario.wide else ()
    return ToyModel(tables["target"], tables["drafter"], wide_ids)


def toy_requests(scenario: SamplingScenario) -> list[ToyRequest]:
    """Return the batch. Requests that meet a hostile row lie between those that do not."""
    groups = len(scenario.params)
    meetings: list[int | None] = [None] * scenario.rows
    last_token = 0
    if hostile := scenario.hostile:
        alternating = [None, *(entry for count in hostile.after for entry in (count, None))]
        meetings = [entry for entry in alternating for _ in range(groups)]
        last_token = _vocab_size(hostile) - 1
    return [
        ToyRequest(
            row % groups,
            replace(scenario.params[row % groups], seed=scenario.model * ROWS + row),
            PROMPT if count is None else (*PROMPT, last_token - count),
            count,
        )
        for row, count in enumerate(meetings)
    ]


def params_with_ids(params: Params, ids: Sequence[int]) -> Params:
    """Replace the toy tokens that the parameters name by their ids."""
    return replace(
        params,
        logit_bias=tuple(replace(bias, token=ids[bias.token]) for bias in params.logit_bias),
        stop_token_ids=tuple(ids[token] for token in params.stop_token_ids),
    )


def _vocab_size(hostile: HostileRow) -> int:
    return VOCAB_SIZE + max(hostile.after) + 1


def _with_countdown(ordinary: Array, hostile: HostileRow) -> Array:
    """Add the tokens that count down. The last of them leads back to the ordinary tokens."""
    size = _vocab_size(hostile)
    table = np.full((size, size), -np.inf, np.float32)
    table[:VOCAB_SIZE, :VOCAB_SIZE] = ordinary
    counting = np.arange(VOCAB_SIZE, size - 1)
    table[counting, counting + 1] = 0
    table[-1] = table[0]
    return table
