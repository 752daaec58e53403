"""What an engine did in each step of a `decoding` scenario, as a finding keeps it.

The field names are keys of `result.json`, so they must not change.
"""

from dataclasses import dataclass, replace
from itertools import zip_longest


@dataclass(frozen=True)
class TracedRequest:
    """What one step did for one request."""

    request: str
    #: The index in the request's output of the first of `new_tokens`.
    start: int = 0
    #: The drafts that this step verified, and how many of them it accepted.
    verified: tuple[int, ...] = ()
    accepted: int = 0
    new_tokens: tuple[int, ...] = ()
    #: The drafts for the next step.
    proposed: tuple[int, ...] = ()
    #: For each KV cache group, the slots that the step wrote.
    slots: tuple[tuple[int, ...], ...] = ()
    #: The number of earlier tokens whose KV slots the step read.
    cached: int = 0
    #: Whether the request computes again what it lost in a preemption.
    resumed: bool = False


@dataclass(frozen=True)
class TracedStep:
    """One step of the engine. `requests` are those that it scheduled or gave tokens to."""

    number: int
    requests: tuple[TracedRequest, ...] = ()
    #: The requests that were added, and those that were aborted, just before the step.
    added: tuple[str, ...] = ()
    aborted: tuple[str, ...] = ()
    #: The requests that lost their KV cache. This is inferred: they ran in the step before, and
    #: when they next run, they compute earlier tokens again.
    preempted: tuple[str, ...] = ()
    #: Whether the engine crashed in this step, so that nothing is known of its requests.
    crashed: bool = False


@dataclass(frozen=True)
class StepTrace:
    """The steps of one scenario, numbered from 0."""

    steps: tuple[TracedStep, ...] = ()
    #: The step in which the finding that keeps this trace first shows, if that is known.
    wrong_step: int | None = None

    def of_request(self, name: str) -> list[tuple[int, TracedRequest]]:
        """List the steps that ran a request, each with its number."""
        return [(s.number, own) for s in self.steps for own in s.requests if own.request == name]

    def step_of_token(self, name: str, index: int) -> int | None:
        """Return the step that gave a request its output `index`, or else its last step."""
        steps = self.of_request(name)
        giving = (number for number, own in steps if own.start + len(own.new_tokens) > index)
        return next(giving, steps[-1][0] if steps else None)

    def first_difference(self, other: "StepTrace") -> int | None:
        """Return the first step in which two traces of one scenario differ, if there is one."""
        for number, (own, others) in enumerate(zip_longest(self.steps, other.steps)):
            if own is None or others is None or _as_seen(own) != _as_seen(others):
                return number
        return None


def _as_seen(step: TracedStep) -> TracedStep:
    """A preemption is inferred from later steps, so it is no difference of this one."""
    return replace(step, preempted=())
