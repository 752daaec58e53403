"""What happens to a persistent batch, and the state machine that says what may happen next."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import permutations
from typing import Literal

# A prime that no other dimension of a tiny engine has, so that rows are known by their length.
CAPACITY = 7
NAMES = "ABCDEFGHIJKL"
MOST_LIVE = 5
MOST_TOKENS = 3  # that one request gains in one step

Kind = Literal[
    "add", "resume", "advance", "finish", "abort", "preempt", "condense", "reorder", "swap",
    "recover",
]  # fmt: skip
Phase = Literal["prefill", "decode"]
ENTERS = ("add", "resume")
LEAVES = ("finish", "abort", "preempt")
MOVES = ("condense", "reorder", "swap")


@dataclass(frozen=True)
class Op:
    """One operation. Each kind reads only the fields that `describe` shows for it."""

    kind: Kind
    request: str = ""
    other: str = ""
    phase: Phase = "prefill"
    plain: bool = False  # without optional settings such as a seed or allowed tokens
    counts: tuple[int, ...] = ()  # new tokens of each live request, oldest first
    logprobs: bool = False

    def describe(self) -> str:
        if self.kind in ENTERS:
            return f"{self.kind} {self.request} ({self.phase}{', no options' * self.plain})"
        if self.kind == "advance":
            return f"{self.request} starts to decode"
        if self.kind == "recover":
            return f"recover (token counts {list(self.counts)}{', logprobs' * self.logprobs})"
        return " ".join(filter(None, (self.kind, self.request, self.other)))


_Step = tuple[Op, dict[str, int]]  # with its token counts by request


@dataclass(frozen=True)
class BatchScenario:
    ops: tuple[Op, ...]
    reorder: bool = True  # the engine's own switch for reordering
    variant: str = ""  # a kind of model whose batch has further fields, such as "multimodal"

    def __post_init__(self) -> None:
        machine = Machine(self.reorder)
        for number, op in enumerate(self.ops, 1):
            if not machine.allows(op):
                raise ValueError(f"step {number}, '{op.describe()}', cannot happen at that point")
            machine.apply(op)

    def steps(self) -> list[str]:
        setting = [f"the model is {self.variant}"] * bool(self.variant)
        setting += ["reordering is off"] * (not self.reorder)
        return setting + [op.describe() for op in self.ops]

    def size(self) -> tuple[int, ...]:
        """The usual model, then fewer steps, then an engine's own reorder before a bare swap."""
        swaps = sum(op.kind == "swap" for op in self.ops)
        unusual = sum(abs(n - _usual(i)) for op in self.ops for i, n in enumerate(op.counts))
        unusual += sum(op.logprobs + op.plain for op in self.ops)
        return bool(self.variant), len(self.ops), swaps, unusual

    def simpler(self) -> Iterator["BatchScenario"]:
        machine, steps = Machine(self.reorder), []
        for op in self.ops:
            steps.append((op, dict(zip(machine.live, op.counts, strict=False))))
            machine.apply(op)

        def changing(i: int, op: Op, counts: dict[str, int]) -> list[_Step]:
            return [*steps[:i], (op, counts), *steps[i + 1 :]]

        options = [steps[: len(steps) // 2], steps[:-1]]
        options += [steps[:i] + steps[i + n :] for n in (1, 2) for i in range(len(steps))]
        for i, (op, counts) in enumerate(steps):
            options.append(changing(i, replace(op, plain=False, logprobs=False), counts))
            options.append(changing(i, Op("reorder") if op.kind == "swap" else op, {}))
        # With one request fewer, a reorder may move nothing unless another changes its phase.
        adds = [i for i, (op, _) in enumerate(steps) if op.kind == "add"]
        for gone, i in permutations(adds, 2):
            phase: Phase = "decode" if steps[i][0].phase == "prefill" else "prefill"
            flipped = changing(i, replace(steps[i][0], phase=phase), {})
            options.append(flipped[:gone] + flipped[gone + 1 :])
        candidates = [replace(self, variant="")]
        candidates += [replace(self, ops=_mended(option, self.reorder)) for option in options]
        return (scenario for scenario in candidates if scenario.size() < self.size())


@dataclass
class Machine:
    """The order that engines keep in a step: requests leave, enter, and then rows move.

    Engines rely on that order, so a scenario outside it would give false findings.
    """

    reorder: bool = True
    live: dict[str, Phase] = field(default_factory=dict)
    preempted: list[str] = field(default_factory=list)
    added: int = 0
    entered: bool = False  # since rows last moved
    gaps: bool = False

    def allows(self, op: Op) -> bool:
        if op.kind in ENTERS:
            waiting = self.preempted if op.kind == "resume" else list(NAMES[self.added :][:1])
            return op.request in waiting and len(self.live) < MOST_LIVE
        if op.kind in LEAVES:
            return op.request in self.live and not self.entered
        if op.kind == "advance":
            return self.live.get(op.request) == "prefill"
        if op.kind == "condense":
            return True
        if self.gaps or not self.live:
            return False
        if op.kind == "swap":
            return self.reorder and len({op.request, op.other} & self.live.keys()) == 2
        if op.kind == "recover":
            in_range = any(op.counts) and all(0 <= n <= MOST_TOKENS for n in op.counts)
            return in_range and len(op.counts) == len(self.live) and not self.entered
        return True

    def apply(self, op: Op) -> None:
        if op.kind in ENTERS:
            self.live[op.request] = op.phase
            self.entered = True
            if op.kind == "add":
                self.added += 1
            else:
                self.preempted.remove(op.request)
        elif op.kind in LEAVES:
            del self.live[op.request]
            self.gaps = True
            if op.kind == "preempt":
                self.preempted.append(op.request)
        elif op.kind == "advance":
            self.live[op.request] = "decode"
        elif op.kind in MOVES:
            self.entered = self.gaps = False


def _usual(index: int) -> int:
    """The token count to shrink to. Were all alike, offsets would be right in any order."""
    return 1 + index % 2


def _mended(steps: Iterable[_Step], reorder: bool) -> tuple[Op, ...]:
    """These steps as far as they can still happen, with requests named from A again."""
    machine, kept = Machine(reorder), []
    names = {"": ""}
    for op, counts in steps:
        if op.kind == "add":
            names[op.request] = NAMES[machine.added]
        if op.request not in names or op.other not in names:
            continue
        by_new_name = {names.get(name): count for name, count in counts.items()}
        own = tuple(by_new_name.get(n, _usual(i)) for i, n in enumerate(machine.live) if op.counts)
        renamed = replace(op, request=names[op.request], other=names[op.other], counts=own)
        if machine.allows(renamed):
            machine.apply(renamed)
            kept.append(renamed)
    return tuple(kept)
