"""What happens to a persistent batch, and the state machine that says what may happen next."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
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


@dataclass(frozen=True)
class BatchScenario:
    ops: tuple[Op, ...]
    reorder: bool = True  # the engine's own switch for reordering

    def __post_init__(self) -> None:
        machine = Machine(self.reorder)
        for number, op in enumerate(self.ops, 1):
            if not machine.allows(op):
                raise ValueError(f"step {number}, '{op.describe()}', cannot happen at that point")
            machine.apply(op)

    def steps(self) -> list[str]:
        return ["reordering is off"] * (not self.reorder) + [op.describe() for op in self.ops]

    def size(self) -> tuple[int, ...]:
        """Fewer steps first; then an engine's own reorder before a bare swap."""
        swaps = sum(op.kind == "swap" for op in self.ops)
        detail = sum(sum(op.counts) + op.logprobs + op.plain for op in self.ops)
        return len(self.ops), swaps, detail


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
            in_range = all(0 <= count <= MOST_TOKENS for count in op.counts)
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


def legal_scenario(wishes: Iterable[tuple[Op, int, int]], reorder: bool) -> BatchScenario:
    """Walk the machine along wishes: an operation, and two numbers that pick its requests.

    A wish that cannot be met is dropped, so any list is valid and Hypothesis shrinks it freely.
    """
    machine, ops = Machine(reorder), []
    for wish, first, second in wishes:
        op = _aim(machine, wish, first, second)
        settled = replace(machine, entered=False, gaps=False)
        if settled.allows(op):
            for step in [op] if machine.allows(op) else [Op("condense"), op]:
                machine.apply(step)
                ops.append(step)
    return BatchScenario(tuple(ops), reorder)


def _aim(machine: Machine, wish: Op, first: int, second: int) -> Op:
    def pick(names: Iterable[str], number: int) -> str:
        choices = list(names) or [""]
        return choices[number % len(choices)]

    if wish.kind == "add":
        return replace(wish, request=pick(NAMES[machine.added :], 0))
    if wish.kind == "resume":
        return replace(wish, request=pick(machine.preempted, first))
    if wish.kind == "recover":
        return replace(wish, counts=wish.counts[: len(machine.live)])
    if wish.kind in ("condense", "reorder"):
        return wish
    request = pick(machine.live, first)
    others = (name for name in machine.live if name != request and wish.kind == "swap")
    return replace(wish, request=request, other=pick(others, second))
