"""Generates the scenarios of the `batch` law."""

from dataclasses import replace
from itertools import combinations, product
from typing import Any

from hypothesis import strategies as st

from mtpcheck._internal.scenarios.batch import (
    LEAVES,
    MAX_TOKENS_PER_STEP,
    NAMES,
    BatchScenario,
    BatchStateMachine,
    Kind,
    Op,
)
from mtpcheck._internal.scenarios.capabilities import BatchCapabilities

#: How often each kind of operation is drawn, relative to the other kinds that are allowed.
_WEIGHTS: dict[Kind, int] = {
    "add": 6, "reorder": 4, "recover": 4, "condense": 2, "swap": 2, "advance": 2, "resume": 2,
    "finish": 2, "preempt": 1, "abort": 1,
}  # fmt: skip


def planned_batch(capabilities: BatchCapabilities) -> list[BatchScenario]:
    """Return the scenarios that every run plays.

    The first are the smallest that reorder or condense the batch. The longer ones move rows in
    every way, among requests that differ in phase and in options.
    """
    two_requests = (Op("add", "A"), Op("add", "B", phase="decode"))
    scenarios = [
        BatchScenario(
            (*two_requests, Op("reorder"), Op("recover", counts=counts, logprobs=logprobs))
        )
        for counts, logprobs in (((1, 2), False), ((1, 2), True), ((1, 1), False))
    ]
    scenarios.append(
        BatchScenario((*two_requests, Op("condense"), Op("finish", "A"), Op("condense")))
    )
    four_requests = (*two_requests, Op("add", "C"), Op("add", "D"), Op("condense"))
    scenarios.append(
        BatchScenario((*four_requests, Op("finish", "A"), Op("finish", "B"), Op("condense")))
    )
    scenarios.append(
        BatchScenario((*four_requests, Op("finish", "A"), Op("finish", "D"), Op("condense")))
    )
    shorter = (*four_requests, Op("finish", "D"), Op("condense"), Op("reorder"))
    scenarios.append(BatchScenario((*shorter, Op("recover", counts=(1, 2, 1)))))
    emptied = (*two_requests, Op("condense"), Op("finish", "A"), Op("finish", "B"), Op("condense"))
    scenarios.append(BatchScenario((*emptied, Op("add", "C", plain=True), Op("condense"))))
    for plain, reorder in ((False, True), (True, True), (False, False)):
        ops = [Op("add", "A"), Op("add", "B", plain=plain), Op("add", "C", phase="decode")]
        ops += [Op("add", "D", phase="decode", plain=plain), Op("reorder")]
        if reorder:
            ops += [Op("swap", "A", "B"), Op("swap", "A", "C")]
        ops += [Op("recover", counts=(1, 3, 1, 2), logprobs=on) for on in (False, True)]
        ops += [Op("finish", "B"), Op("preempt", "D"), Op("condense"), Op("add", "E", plain=True)]
        ops += [Op("resume", "D"), Op("condense"), Op("abort", "C"), Op("condense")]
        scenarios.append(BatchScenario(tuple(ops), reorder))
    return scenarios + [
        replace(scenario, variant=variant)
        for variant in capabilities.variants
        for scenario in scenarios
        if scenario.reorder
    ]


@st.composite
def batch_scenarios(draw: st.DrawFn, capabilities: BatchCapabilities) -> BatchScenario:
    """Draw a random walk of the batch state machine."""
    machine = BatchStateMachine(reorder=draw(st.integers(0, 7)) < 7)
    ops = []
    for _ in range(draw(st.integers(4, 24))):
        kinds = [kind for kind in _WEIGHTS if kind != "recover" or capabilities.has_recovery]
        allowed = {
            kind: [op for op in _candidate_ops(machine, kind) if machine.allows(op)]
            for kind in kinds
        }
        weighted = [kind for kind in kinds if allowed[kind] for _ in range(_WEIGHTS[kind])]
        kind = draw(st.sampled_from(weighted))
        op = draw(st.sampled_from(allowed[kind]))
        if kind == "recover":
            counts = draw(st.tuples(*[st.integers(0, MAX_TOKENS_PER_STEP)] * len(machine.live)))
            op = Op(kind, counts=counts if any(counts) else op.counts, logprobs=op.logprobs)
        machine.apply(op)
        ops.append(op)
    variant = ""
    if capabilities.variants and capabilities.variants_are_peers:
        variant = draw(st.sampled_from(["", *capabilities.variants]))
    return BatchScenario(tuple(ops), machine.reorder, variant)


def _candidate_ops(machine: BatchStateMachine, kind: Kind) -> list[Op]:
    """List the operations of one kind on the current requests. Not all of them may be allowed."""
    if kind in ("add", "resume"):
        names = machine.preempted if kind == "resume" else NAMES[machine.added :][:1]
        choices: Any = product(names, ("prefill", "decode"), (False, True))
        return [Op(kind, name, phase=phase, plain=plain) for name, phase, plain in choices]
    if kind in (*LEAVES, "advance"):
        return [Op(kind, name) for name in machine.live]
    if kind == "swap":
        return [Op(kind, *names) for names in combinations(machine.live, 2)]
    if kind == "recover":
        return [Op(kind, counts=(1,) * len(machine.live), logprobs=on) for on in (False, True)]
    return [Op(kind)]
