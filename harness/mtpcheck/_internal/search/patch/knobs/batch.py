"""The knobs of the `batch` law's scenarios. Most add operations at the end of a scenario."""

from dataclasses import replace
from functools import partial
from random import Random

from mtpcheck._internal.scenarios.batch import (
    LEAVES,
    MAX_LIVE_REQUESTS,
    MAX_TOKENS_PER_STEP,
    NAMES,
    BatchScenario,
    BatchStateMachine,
    Kind,
    Op,
)
from mtpcheck._internal.scenarios.capabilities import BatchCapabilities
from mtpcheck._internal.search.patch.knobs.knob import Change, Knob

_WORDS: dict[Kind, str] = {
    "add": "add insert new",
    "resume": "resume resumed",
    "advance": "decode prefill",
    "finish": "finish finished remove removed empty",
    "abort": "abort cancel",
    "preempt": "preempt preempted",
    "reorder": "reorder order",
    "swap": "swap move index row",
    "recover": "recover recovery output count accept logprob",
}


def batch_knobs(capabilities: BatchCapabilities) -> list[Knob]:
    kinds = [kind for kind in _WORDS if kind != "recover" or capabilities.has_recovery]

    def turn_size(old: BatchScenario, change: Change, random: Random) -> BatchScenario:
        """Add or end requests until the batch has the new size, and then move its rows."""
        live = len(_state_after(old).live)
        size = change(live)
        steps: list[Kind] = ["add" if size > live else "finish"] * abs(size - live)
        steps += [kind for kind in kinds if kind in ("reorder", "swap", "recover")]
        return _extended(old, steps, random)

    def turn_variant(old: BatchScenario, change: Change, random: Random) -> BatchScenario:
        return replace(old, variant=random.choice(("", *capabilities.variants)), reorder=True)

    knobs = [Knob("batch bsz size request req row running", 1, MAX_LIVE_REQUESTS, turn_size)]
    knobs += [Knob(_WORDS[kind], 1, 4, partial(_turn_count, kind)) for kind in kinds]
    if capabilities.variants:
        knobs.append(Knob(" ".join(capabilities.variants), 0, 1, turn_variant))
    return knobs


def _turn_count(kind: Kind, old: BatchScenario, change: Change, random: Random) -> BatchScenario:
    return _extended(old, [kind] * change(1), random)


def _state_after(scenario: BatchScenario) -> BatchStateMachine:
    machine = BatchStateMachine(scenario.reorder)
    for op in scenario.ops:
        machine.apply(op)
    return machine


def _extended(scenario: BatchScenario, kinds: list[Kind], random: Random) -> BatchScenario:
    """Add an operation of each kind where one is allowed, and end the engine's step."""
    machine, ops = _state_after(scenario), list(scenario.ops)

    def append(op: Op) -> None:
        if machine.allows(op):
            machine.apply(op)
            ops.append(op)

    for kind in kinds:
        op = _draw_op(kind, machine, random)
        if not machine.allows(op) and (machine.entered or machine.gaps):
            append(Op("condense"))
        append(op)
    append(Op("condense"))
    return replace(scenario, ops=tuple(ops))


def _draw_op(kind: Kind, machine: BatchStateMachine, random: Random) -> Op:
    live = [*random.sample(list(machine.live), len(machine.live)), "", ""]
    if kind in ("add", "resume"):
        names = machine.preempted if kind == "resume" else NAMES[machine.added :]
        phase, plain = random.choice(("prefill", "decode")), random.random() < 0.3
        return Op(kind, names[0] if names else "", phase=phase, plain=plain)  # type: ignore[arg-type]
    if kind == "recover":
        counts = tuple(random.randint(0, MAX_TOKENS_PER_STEP) for _ in machine.live)
        return Op(kind, counts=counts, logprobs=random.random() < 0.5)
    if kind == "swap":
        return Op(kind, live[0], live[1])
    return Op(kind, live[0]) if kind in (*LEAVES, "advance") else Op(kind)
