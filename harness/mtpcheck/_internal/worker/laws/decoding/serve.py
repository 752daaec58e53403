"""Runs requests on an engine until they end, and records what happened."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.results.outputs import Output, RequestStep, Step
from mtpcheck._internal.scenarios.decoding import Request, Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.generation import DecodingDriver


class StalledError(Exception):
    """The engine has unfinished requests, and has made no progress for many steps."""

    def finding(self, check: str) -> Finding:
        return Finding(check, "stalled", "error", str(self), subject="finish_reason")


@dataclass
class ServeResult:
    """The outputs of some requests, and the steps of the engine that produced them."""

    outputs: dict[str, Output]
    steps: list[Step]
    effective_features: dict[str, int]
    #: The number of KV blocks that are not free at the end.
    held_blocks: int
    aborted: set[str] = field(default_factory=set)
    #: The time spent in steps, which leaves out the start of the engine.
    seconds: float = 0.0

    def steps_of(self, request: str) -> list[RequestStep]:
        """List what each step of the engine did for one request."""
        return [
            request_step
            for step in self.steps
            for request_step in step.request_steps
            if request_step.request == request
        ]


def serve(
    driver: DecodingDriver,
    settings: Settings,
    requests: Mapping[str, Request],
    scripts: Mapping[str, list[int]] | None = None,
) -> ServeResult:
    """Start an engine, add and abort each request at its step, and run until all have ended.

    `scripts` has the scripted drafts of each request, as `EngineSession.add` takes them.
    """
    longest = max(len(request.prompt) + request.max_tokens for request in requests.values())
    session = driver.start(settings, longest)
    session.expect([request.params for request in requests.values()])
    last_arrival = max(request.arrival for request in requests.values())
    steps: list[Step] = []
    aborted, stalled_steps, seconds = set(), 0, 0.0
    for step_number in count():
        for name, request in requests.items():
            if step_number == request.arrival:
                script = (scripts or {}).get(name, [])
                session.add(name, request.prompt, request.max_tokens, request.params, script)
            elif (
                step_number == request.arrival + request.abort_after
                and not session.output(name).finish_reason
            ):
                session.abort(name)
                aborted.add(name)
        if step_number >= last_arrival and not session.busy():
            break
        if settings.poison:
            session.poison()
        started = time.perf_counter()
        steps.append(session.step())
        seconds += time.perf_counter() - started
        gained_tokens = any(request_step.new_tokens for request_step in steps[-1].request_steps)
        stalled_steps = stalled_steps + 1 if session.busy() and not gained_tokens else 0
        # Even at one prompt token a step, some request gains a token within `longest` steps.
        if stalled_steps > 4 * longest or step_number > last_arrival + 8 * longest * len(requests):
            raise StalledError(
                f"After {step_number} steps the engine has still not ended its requests."
            )
    outputs = {name: session.output(name) for name in requests}
    return ServeResult(
        outputs, steps, session.effective_features(), session.held_blocks(), aborted, seconds
    )


def serve_alone(
    driver: DecodingDriver, settings: Settings, prompt: Sequence[int], length: int, params: Params
) -> Output:
    return serve(driver, settings, {"A": Request(tuple(prompt), length, params)}).outputs["A"]
