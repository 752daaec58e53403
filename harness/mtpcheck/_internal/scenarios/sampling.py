"""Many requests that sample from a toy model whose every probability is known."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from mtpcheck._internal.scenarios.decoding import MOST_DRAFTS
from mtpcheck._internal.scenarios.params import (
    Params,
    changed,
    spelled,
    with_defaults,
    with_one_default,
)

VOCAB_SIZE = 6
PROMPT = (1, 4)
ROWS = 256
#: The chance of a false alarm in a whole run. Only this law tests by chance, and it shares the rate
#: among as many scenarios as a run can have.
FALSE_ALARM_RATE = 1e-3
MOST_SAMPLING_CASES = 250


@dataclass(frozen=True)
class SamplingScenario:
    params: tuple[Params, ...]  # the rows take these in turn
    drafts: int = 1
    rounds: int = 8
    model: int = 0  # seeds the toy model and the requests
    contextual: bool = False  # whether logits depend on the token before
    variant: str = ""  # another way in which the engine drafts or verifies

    def __post_init__(self) -> None:
        if not (self.params and 1 <= self.drafts <= MOST_DRAFTS and 1 <= self.rounds <= 1000):
            raise ValueError("it needs params, 1 to 8 drafts and 1 to 1000 rounds")
        if self.model < 0:
            raise ValueError("the model's seed cannot be negative")

    def steps(self) -> list[str]:
        kind = "depend on the token before" if self.contextual else "are fixed"
        variant = self.variant and f", with {self.variant}"
        each = ROWS // len(self.params)
        return [
            f"take toy model {self.model}, whose {VOCAB_SIZE} logits {kind}",
            *(f"add {each} requests ({', '.join(spelled(p)) or 'greedy'})" for p in self.params),
            f"run {self.rounds} rounds of {self.drafts} draft{'s' * (self.drafts > 1)}{variant}",
        ]

    def features(self) -> frozenset[str]:
        names = {name for params in self.params for name in changed(params)}
        names |= {self.variant} - {""}
        return frozenset(names | ({"mixed batch"} if len(self.params) > 1 else set()))

    def without(self, features: Collection[str]) -> "SamplingScenario":
        kinds = self.params[-1:] if "mixed batch" in features else self.params
        return replace(
            self,
            params=tuple(with_defaults(params, features) for params in kinds),
            variant="" if self.variant in features else self.variant,
        )

    def size(self) -> tuple[int, ...]:
        return len(self.params), len(self.features()), self.drafts, self.contextual

    def simpler(self) -> Iterator["SamplingScenario"]:
        if len(self.params) > 1:
            yield from (replace(self, params=(params,)) for params in self.params)
        for i, params in enumerate(self.params):
            for simpler in with_one_default(params):
                yield replace(self, params=(*self.params[:i], simpler, *self.params[i + 1 :]))
        yield from (replace(self, drafts=drafts) for drafts in range(1, self.drafts))
        if self.variant:
            yield replace(self, variant="")
        if self.contextual:
            yield replace(self, contextual=False)
