"""Makes the step trace of a scenario from what its engine was seen to do."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from mtpcheck._internal.results.outputs import RequestStep, Step
from mtpcheck._internal.results.step_trace import StepTrace, TracedRequest, TracedStep
from mtpcheck._internal.scenarios.decoding import Request
from mtpcheck._internal.worker.laws.decoding.serve import ServeResult, StalledError

#: An engine that stalls may run thousands of steps, which all look alike.
_MAX_STEPS = 400


def trace_of(served: ServeResult, requests: Mapping[str, Request]) -> StepTrace:
    has_crashed = served.error is not None and not isinstance(served.error, StalledError)
    steps = [*served.steps, Step([])] if has_crashed else served.steps
    if isinstance(served.error, StalledError):
        steps = steps[:_MAX_STEPS]
    generated: Counter[str] = Counter()
    #: For each request, the last step that wrote KV slots for it.
    last_run: dict[str, tuple[int, TracedRequest]] = {}
    traced: list[TracedStep] = []
    for number, step in enumerate(steps):
        scheduled = []
        for own in _requests_of(step, generated):
            if own.slots and own.request in last_run:
                then, earlier = last_run[own.request]
                own = replace(own, resumed=_computes_again(own, earlier, number - then))
                if own.resumed and then + 1 < number:
                    paused = traced[then + 1]
                    traced[then + 1] = replace(paused, preempted=(*paused.preempted, own.request))
            if own.slots:
                last_run[own.request] = number, own
            scheduled.append(own)
        traced.append(
            TracedStep(
                number,
                tuple(scheduled),
                added=tuple(name for name in requests if requests[name].arrival == number),
                aborted=tuple(name for name, when in served.aborted.items() if when == number),
                crashed=number == len(served.steps),
            )
        )
    return StepTrace(tuple(traced))


def _requests_of(step: Step, generated: Counter[str]) -> Iterator[TracedRequest]:
    """Yield a row for each request of a step, or for each round if the step served it whole.

    A request in the middle of a chunked prefill may show only in the slots. `generated` counts each
    request's tokens so far, and is kept up to date.
    """
    rounds: dict[str, list[RequestStep]] = {}
    for own in step.request_steps:
        rounds.setdefault(own.request, []).append(own)
    for name in sorted({*rounds, *(name for group in step.slots for name in group.written)}):
        groups = [group for group in step.slots if name in group.written]
        for own in rounds.get(name, [RequestStep(name, [], 0, [], [])]):
            yield TracedRequest(
                name,
                generated[name],
                tuple(own.verified),
                own.accepted,
                tuple(own.new_tokens),
                tuple(own.proposed),
                tuple(tuple(group.written[name]) for group in groups),
                max((len(group.held.get(name, ())) for group in groups), default=0),
            )
            generated[name] += len(own.new_tokens)


def _computes_again(now: TracedRequest, earlier: TracedRequest, steps_later: int) -> bool:
    """Say whether a request has fewer tokens cached than its earlier step must have left."""
    # A sliding window also shrinks the cache, but it makes no request wait or prefill.
    was_interrupted = steps_later > 1 or len(now.slots[0]) > 1 + len(now.verified)
    return was_interrupted and now.cached <= earlier.cached
