"""One step of an engine with several KV cache groups."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

MOST_CONTEXT = 40
MOST_QUERY = 6
MOST_REQUESTS = 4
MOST_PADDING = 2


@dataclass(frozen=True)
class Span:
    """A request in this step: tokens already in the cache, and tokens that it brings."""

    context: int
    query: int

    def __post_init__(self) -> None:
        if not (0 <= self.context <= MOST_CONTEXT and 1 <= self.query <= MOST_QUERY):
            raise ValueError(f"context is 0 to {MOST_CONTEXT}, and query 1 to {MOST_QUERY}")


@dataclass(frozen=True)
class MetadataScenario:
    groups: tuple[str, ...]  # the kind of attention in each group, in the order of building
    drafter: int  # the group that holds the drafter's layer
    requests: tuple[Span, ...]
    padding: int = 0  # unused rows, as under CUDA graphs
    variant: str = ""  # another way in which the engine runs a step, such as its second runner

    def __post_init__(self) -> None:
        if not 0 <= self.drafter < len(self.groups):
            raise ValueError(f"there is no group {self.drafter} for the drafter")
        if not (1 <= len(self.requests) <= MOST_REQUESTS and 0 <= self.padding <= MOST_PADDING):
            raise ValueError(f"a step has 1 to {MOST_REQUESTS} requests, {MOST_PADDING} padded")

    def steps(self) -> list[str]:
        spans = ", ".join(f"{span.context} cached + {span.query} new" for span in self.requests)
        padding = f", and {self.padding} padded rows" * bool(self.padding)
        builds = [
            f"build group {number} ({kind}{', the drafter is here' * (number == self.drafter)})"
            for number, kind in enumerate(self.groups)
        ]
        setting = [f"the model is {self.variant}"] * bool(self.variant)
        return [*setting, f"schedule tokens: {spans}{padding}", *builds]

    def size(self) -> tuple[int, ...]:
        tokens = sum(span.context + span.query for span in self.requests)
        return bool(self.variant), len(self.groups), len(self.requests), self.padding, tokens

    def simpler(self) -> Iterator["MetadataScenario"]:
        if self.variant:
            yield replace(self, variant="")
        for i in range(len(self.groups)):
            if groups := self.groups[:i] + self.groups[i + 1 :]:
                drafter = min(self.drafter - (i < self.drafter), len(groups) - 1)
                yield replace(self, groups=groups, drafter=drafter)
        spans = self.requests
        for i, span in enumerate(spans):
            smaller = [(), (Span(0, 1),), (Span(span.context // 2, span.query),)]
            for some in [*smaller, (Span(span.context, 1),)]:
                if (requests := (*spans[:i], *some, *spans[i + 1 :])) not in ((), spans):
                    yield replace(self, requests=requests)
        if self.padding:
            yield replace(self, padding=0)
