"""Scenarios of the `sampling` law."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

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
#: The number of requests in every scenario.
ROWS = 256
#: The chance of a false alarm in a whole run. No other law uses a statistical test, so the rate is
#: divided among the most sampling scenarios that a run can have.
FALSE_ALARM_RATE = 1e-3
MOST_SAMPLING_CASES = 250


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

    def __post_init__(self) -> None:
        if not (self.params and 1 <= self.drafts <= MAX_DRAFTS and 1 <= self.rounds <= 1000):
            raise ValueError("it needs params, 1 to 8 drafts and 1 to 1000 rounds")
        if self.model < 0:
            raise ValueError("the model's seed cannot be negative")

    def steps(self) -> list[str]:
        kind = "depend on the token before" if self.contextual else "are fixed"
        variant = self.variant and f", with {self.variant}"
        plural = "s" if self.drafts > 1 else ""
        count = ROWS // len(self.params)
        return [
            f"take toy model {self.model}, whose {VOCAB_SIZE} logits {kind}",
            *(
                f"add {count} requests ({', '.join(describe_fields(params)) or 'greedy'})"
                for params in self.params
            ),
            f"run {self.rounds} rounds of {self.drafts} draft{plural}{variant}",
        ]

    def features(self) -> frozenset[str]:
        names = {name for params in self.params for name in changed(params)}
        if self.variant:
            names.add(self.variant)
        if len(self.params) > 1:
            names.add("mixed batch")
        return frozenset(names)

    def without(self, features: Collection[str]) -> "SamplingScenario":
        kept = self.params[-1:] if "mixed batch" in features else self.params
        return replace(
            self,
            params=tuple(with_fields_reset(params, features) for params in kept),
            variant="" if self.variant in features else self.variant,
        )

    def size(self) -> tuple[int, ...]:
        return len(self.params), len(self.features()), self.drafts, self.contextual

    def simpler(self) -> Iterator["SamplingScenario"]:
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
