"""Scenarios of the `sampling` law."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from mtpcheck._internal.scenarios.decoding import MAX_DRAFTS
from mtpcheck._internal.scenarios.params import (
    Params,
    changed,
    describe_fields,
    with_each_field_reset,
    with_fields_reset,
)

VOCAB_SIZE = 6
PROMPT = (1, 4)
#: The number of requests in a scenario that has no hostile row.
ROWS = 256
#: Kernels cut a real vocabulary into blocks, and then combine the results of the blocks. This size
#: has several blocks of up to 8,192 tokens. Their number is no power of two, and the last is short.
WIDE_VOCAB_SIZE = 20_000
#: The ids of the toy tokens in that vocabulary. They lie at its ends, and at the edges of blocks.
WIDE_TOKEN_IDS = (0, 8_191, 8_192, 16_383, 16_384, 19_999)
_ROWS_IF_WIDE = 32
#: The chance of a false alarm in a whole run. No other law uses a statistical test, so the rate is
#: divided among the most sampling scenarios that a run can have.
FALSE_ALARM_RATE = 1e-3
MOST_SAMPLING_CASES = 250

#: How the toy drafter's distribution differs from the toy target's.
Pair = Literal["close", "far", "rivals", "disjoint", "equal"]
_DRAFTER_OF_PAIR: dict[Pair, str] = {
    "far": "is sure of a token that the target draws less than half of the time",
    "rivals": "favours one of the two tokens that compete after a rejection",
    "disjoint": "proposes only tokens that the target rules out",
    "equal": "is the same as the target",
}
_NAN, _WIDE = "NaN", "wide vocabulary"


@dataclass(frozen=True)
class HostileRow:
    """A row of logits that gives no distribution. Only some of a batch's requests meet it."""

    model: Literal["target", "drafter"]
    #: The value of every logit in the row.
    value: Literal["NaN", "-inf"]
    #: For each entry, a request meets the row after that many output tokens. All drafts before the
    #: row are accepted, so the entry decides the row's place in a round.
    after: tuple[int, ...]

    def __post_init__(self) -> None:
        if not (self.after and all(0 <= count <= MAX_DRAFTS + 1 for count in self.after)):
            raise ValueError(f"a hostile row must come after 0 to {MAX_DRAFTS + 1} tokens")

    def __str__(self) -> str:
        return f"a row of {self.value} in the {self.model}'s logits"

    def features(self) -> set[str]:
        return {f"hostile {self.model}"} | ({_NAN} & {self.value})

    def without(self, features: Collection[str]) -> "HostileRow | None":
        if f"hostile {self.model}" in features:
            return None
        return replace(self, value="-inf") if _NAN in features else self

    def simpler(self) -> Iterator["HostileRow | None"]:
        if len(self.after) > 1:
            # The prefill's token comes last, as it does not pass through the verifier.
            counts = sorted(self.after, key=lambda count: count == 0)
            yield from (replace(self, after=(count,)) for count in counts)
        yield from (self.without({name}) for name in sorted(self.features()))


@dataclass(frozen=True)
class SamplingScenario:
    """Many requests that sample from a toy model, all of whose probabilities are known."""

    #: The requests take these parameters in turn.
    params: tuple[Params, ...]
    drafts: int = 1
    #: How many times each request drafts and verifies.
    rounds: int = 8
    #: The seed of the toy model and of the requests.
    model: int = 0
    #: Whether the logits depend on the previous token.
    contextual: bool = False
    #: Another way in which the engine can draft or verify.
    variant: str = ""
    pair: Pair = "close"
    hostile: HostileRow | None = None
    #: Whether the toy tokens are spread over a wide vocabulary, whose other tokens are ruled out.
    wide: bool = False

    def __post_init__(self) -> None:
        if not (self.params and 1 <= self.drafts <= MAX_DRAFTS and 1 <= self.rounds <= 1000):
            raise ValueError("it needs params, 1 to 8 drafts and 1 to 1000 rounds")
        if self.model < 0:
            raise ValueError("the model's seed cannot be negative")

    @property
    def rows(self) -> int:
        """The number of requests, if there is no hostile row."""
        return _ROWS_IF_WIDE if self.wide else ROWS

    def steps(self) -> list[str]:
        kind = "depend on the token before" if self.contextual else "are fixed"
        variant = self.variant and f", with {self.variant}"
        plural = "s" if self.drafts > 1 else ""
        steps = [f"take toy model {self.model}, whose {VOCAB_SIZE} logits {kind}"]
        if self.pair != "close":
            steps.append(f"its drafter {_DRAFTER_OF_PAIR[self.pair]}")
        if self.wide:
            steps.append(
                f"in a vocabulary of {WIDE_VOCAB_SIZE:,}, give its tokens 0 to {VOCAB_SIZE - 1} "
                f"the ids {list(WIDE_TOKEN_IDS)}"
            )
        count = len(self.hostile.after) + 1 if self.hostile else self.rows // len(self.params)
        for params in self.params:
            described = ", ".join(describe_fields(params)) or "greedy"
            steps.append(f"add {count} requests ({described})")
            if self.hostile:
                steps += [
                    f"add a request ({described}) that meets {self.hostile} at output token {index}"
                    for index in self.hostile.after
                ]
        return [*steps, f"run {self.rounds} rounds of {self.drafts} draft{plural}{variant}"]

    def features(self) -> frozenset[str]:
        names = {name for params in self.params for name in changed(params)}
        if self.variant:
            names.add(self.variant)
        if len(self.params) > 1:
            names.add("mixed batch")
        if self.hostile:
            names |= self.hostile.features()
        if self.wide:
            names.add(_WIDE)
        return frozenset(names)

    def without(self, features: Collection[str]) -> "SamplingScenario":
        kept = self.params[-1:] if "mixed batch" in features else self.params
        return replace(
            self,
            params=tuple(with_fields_reset(params, features) for params in kept),
            variant="" if self.variant in features else self.variant,
            hostile=self.hostile and self.hostile.without(features),
            wide=self.wide and _WIDE not in features,
        )

    def size(self) -> tuple[int, ...]:
        hostile_requests = len(self.hostile.after) if self.hostile else 0
        of_the_model = self.contextual, self.pair != "close", hostile_requests
        return len(self.params), len(self.features()), self.drafts, *of_the_model

    def simpler(self) -> Iterator["SamplingScenario"]:
        if self.wide:
            yield replace(self, wide=False)
        if len(self.params) > 1:
            yield from (replace(self, params=(params,)) for params in self.params)
        for i, params in enumerate(self.params):
            for simpler in with_each_field_reset(params):
                yield replace(self, params=(*self.params[:i], simpler, *self.params[i + 1 :]))
        yield from (replace(self, drafts=drafts) for drafts in range(1, self.drafts))
        if self.variant:
            yield replace(self, variant="")
        if self.contextual:
            yield replace(self, contextual=False)
        if self.pair != "close":
            yield replace(self, pair="close")
        if self.hostile:
            yield from (replace(self, hostile=row) for row in self.hostile.simpler())
