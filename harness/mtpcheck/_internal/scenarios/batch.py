"""Scenarios of the `batch` law, and the state machine that says which of them are valid."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import permutations
from typing import Literal, NamedTuple

#: The number of rows in a batch. No other dimension of a tiny engine has this prime length, so an
#: array with one row for each request can be recognised by its shape.
CAPACITY = 7
#: The names of a scenario's requests, in the order in which they are added.
NAMES = "ABCDEFGHIJKL"
MAX_LIVE_REQUESTS = 5
#: The most tokens that one request can gain in one step.
MAX_TOKENS_PER_STEP = 3

Kind = Literal[
    "add", "resume", "advance", "finish", "abort", "preempt", "condense", "reorder", "swap",
    "recover",
]  # fmt: skip
Phase = Literal["prefill", "decode"]
#: The kinds of operation that admit a request, that remove a request, and that move rows.
ENTERS = ("add", "resume")
LEAVES = ("finish", "abort", "preempt")
MOVES = ("condense", "reorder", "swap")


@dataclass(frozen=True)
class Op:
    """One operation on the batch. Each kind uses only the fields that `describe` shows for it."""

    kind: Kind
    request: str = ""
    #: The second request of a swap.
    other: str = ""
    phase: Phase = "prefill"
    #: Whether the request has no optional settings, such as a seed or allowed tokens.
    plain: bool = False
    #: The number of new tokens of each live request, oldest request first.
    counts: tuple[int, ...] = ()
    logprobs: bool = False

    def describe(self) -> str:
        if self.kind in ENTERS:
            options = ", no options" if self.plain else ""
            return f"{self.kind} {self.request} ({self.phase}{options})"
        if self.kind == "advance":
            return f"{self.request} starts to decode"
        if self.kind == "recover":
            logprobs = ", logprobs" if self.logprobs else ""
            return f"recover (token counts {list(self.counts)}{logprobs})"
        return " ".join(filter(None, (self.kind, self.request, self.other)))


class _Step(NamedTuple):
    """An operation with its token counts by request name, so that shrinking can drop a request."""

    op: Op
    counts: dict[str, int]


@dataclass(frozen=True)
class BatchScenario:
    """A sequence of operations on an engine's persistent batch, which starts empty."""

    ops: tuple[Op, ...]
    #: Whether reordering is switched on in the engine's own configuration.
    reorder: bool = True
    #: A kind of model whose batch has further fields, such as "multimodal".
    variant: str = ""

    def __post_init__(self) -> None:
        machine = BatchStateMachine(self.reorder)
        for number, op in enumerate(self.ops, 1):
            if not machine.allows(op):
                raise ValueError(f"step {number}, '{op.describe()}', cannot happen at that point")
            machine.apply(op)

    def steps(self) -> list[str]:
        setting = []
        if self.variant:
            setting.append(f"the model is {self.variant}")
        if not self.reorder:
            setting.append("reordering is off")
        return setting + [op.describe() for op in self.ops]

    def size(self) -> tuple[int, ...]:
        """Prefer the usual model, then fewer steps, then the engine's reorder to a bare swap."""
        swaps = sum(op.kind == "swap" for op in self.ops)
        unusual = sum(
            abs(count - _simplest_count(index))
            for op in self.ops
            for index, count in enumerate(op.counts)
        )
        unusual += sum(op.logprobs + op.plain for op in self.ops)
        return bool(self.variant), len(self.ops), swaps, unusual

    def simpler(self) -> Iterator["BatchScenario"]:
        machine, steps = BatchStateMachine(self.reorder), []
        for op in self.ops:
            steps.append(_Step(op, dict(zip(machine.live, op.counts, strict=False))))
            machine.apply(op)

        def with_step(i: int, op: Op, counts: dict[str, int]) -> list[_Step]:
            return [*steps[:i], _Step(op, counts), *steps[i + 1 :]]

        options = [steps[: len(steps) // 2], steps[:-1]]
        options += [steps[:i] + steps[i + n :] for n in (1, 2) for i in range(len(steps))]
        for i, (op, counts) in enumerate(steps):
            options.append(with_step(i, replace(op, plain=False, logprobs=False), counts))
            options.append(with_step(i, Op("reorder") if op.kind == "swap" else op, {}))
        # Without one of its requests, a reorder may have nothing to move. So also try to drop a
        # request and change the phase of another.
        adds = [i for i, step in enumerate(steps) if step.op.kind == "add"]
        for dropped, i in permutations(adds, 2):
            phase: Phase = "decode" if steps[i].op.phase == "prefill" else "prefill"
            flipped = with_step(i, replace(steps[i].op, phase=phase), {})
            options.append(flipped[:dropped] + flipped[dropped + 1 :])
        candidates = [replace(self, variant="")]
        candidates += [replace(self, ops=_make_valid(option, self.reorder)) for option in options]
        return (scenario for scenario in candidates if scenario.size() < self.size())


@dataclass
class BatchStateMachine:
    """Tracks the live requests, and says which operations may come next.

    In each step of an engine, requests first leave, then requests enter, and then rows move.
    Engines rely on that order, so a scenario that broke it would give false findings.
    """

    reorder: bool = True
    live: dict[str, Phase] = field(default_factory=dict)
    preempted: list[str] = field(default_factory=list)
    #: How many requests have been added so far.
    added: int = 0
    #: Whether a request has entered since rows last moved.
    entered: bool = False
    #: Whether a request has left since rows last moved, so that the batch may have gaps.
    gaps: bool = False

    def allows(self, op: Op) -> bool:
        if op.kind in ENTERS:
            waiting = self.preempted if op.kind == "resume" else list(NAMES[self.added :][:1])
            return op.request in waiting and len(self.live) < MAX_LIVE_REQUESTS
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
            in_range = any(op.counts) and all(0 <= n <= MAX_TOKENS_PER_STEP for n in op.counts)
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


def _simplest_count(index: int) -> int:
    """Return the token count towards which the request at this index is shrunk.

    The counts alternate, because with equal counts the offsets would be right in any order.
    """
    return 1 + index % 2


def _make_valid(steps: Iterable[_Step], reorder: bool) -> tuple[Op, ...]:
    """Drop the steps that can no longer happen, and name the remaining requests from A again."""
    machine, kept = BatchStateMachine(reorder), []
    new_names = {"": ""}
    for op, counts in steps:
        if op.kind == "add":
            new_names[op.request] = NAMES[machine.added]
        if op.request not in new_names or op.other not in new_names:
            continue
        by_new_name = {new_names.get(name): count for name, count in counts.items()}
        new_counts = tuple(
            by_new_name.get(name, _simplest_count(index))
            for index, name in enumerate(machine.live)
            if op.counts
        )
        renamed = replace(
            op, request=new_names[op.request], other=new_names[op.other], counts=new_counts
        )
        if machine.allows(renamed):
            machine.apply(renamed)
            kept.append(renamed)
    return tuple(kept)
