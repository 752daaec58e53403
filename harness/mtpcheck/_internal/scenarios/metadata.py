"""Scenarios of the `metadata` law: one step of an engine with several KV cache groups."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

#: The most cached tokens and new tokens of a request, and the most requests and padded rows.
MOST_CONTEXT = 40
MOST_QUERY = 6
MOST_REQUESTS = 4
MOST_PADDING = 2


@dataclass(frozen=True)
class Span:
    """One request in the step. It has `context` tokens in the KV cache, and `query` new tokens."""

    context: int
    query: int

    def __post_init__(self) -> None:
        if not (0 <= self.context <= MOST_CONTEXT and 1 <= self.query <= MOST_QUERY):
            raise ValueError(f"context is 0 to {MOST_CONTEXT}, and query 1 to {MOST_QUERY}")


@dataclass(frozen=True)
class MetadataScenario:
    """One step, for which the engine builds the attention metadata of every KV cache group."""

    #: The kind of attention in each KV cache group, in the order in which the groups are built.
    groups: tuple[str, ...]
    #: The index of the group that holds the drafter's layer.
    drafter: int
    requests: tuple[Span, ...]
    #: The number of unused rows at the end of the batch, as there are with CUDA graphs.
    padding: int = 0
    #: Another way in which the engine can run a step, such as its second model runner.
    variant: str = ""

    def __post_init__(self) -> None:
        if not 0 <= self.drafter < len(self.groups):
            raise ValueError(f"there is no group {self.drafter} for the drafter")
        if not (1 <= len(self.requests) <= MOST_REQUESTS and 0 <= self.padding <= MOST_PADDING):
            raise ValueError(f"a step has 1 to {MOST_REQUESTS} requests, {MOST_PADDING} padded")

    def steps(self) -> list[str]:
        spans = ", ".join(f"{span.context} cached + {span.query} new" for span in self.requests)
        padding = f", and {self.padding} padded rows" if self.padding else ""
        steps = [f"the model is {self.variant}"] if self.variant else []
        steps.append(f"schedule tokens: {spans}{padding}")
        for number, kind in enumerate(self.groups):
            drafter = ", the drafter is here" if number == self.drafter else ""
            steps.append(f"build group {number} ({kind}{drafter})")
        return steps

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
            for replacement in [*smaller, (Span(span.context, 1),)]:
                if (requests := (*spans[:i], *replacement, *spans[i + 1 :])) not in ((), spans):
                    yield replace(self, requests=requests)
        if self.padding:
            yield replace(self, padding=0)
