"""Runs requests on an engine to their end, and keeps what happened."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.results.outputs import Output, Step
from mtpcheck._internal.scenarios.decoding import Request, Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.generation import DecodingDriver


class StalledError(Exception):
    """The engine has work, and has long done none of it."""

    def finding(self, check: str) -> Finding:
        return Finding(check, "stalled", "error", str(self), subject="finish_reason")


@dataclass
class Served:
    outputs: dict[str, Output]
    steps: list[Step]
    effective_features: dict[str, int]
    held_blocks: int
    aborted: set[str] = field(default_factory=set)
    seconds: float = 0.0  # in steps, so without the start of the engine


def serve(
    driver: DecodingDriver,
    settings: Settings,
    requests: Mapping[str, Request],
    scripts: Mapping[str, list[int]] | None = None,
) -> Served:
    longest = max(len(r.prompt) + r.max_tokens for r in requests.values())
    server = driver.start(settings, longest)
    server.expect([request.params for request in requests.values()])
    last_arrival = max(request.arrival for request in requests.values())
    steps: list[Step] = []
    aborted, quiet, seconds = set(), 0, 0.0
    for now in count():
        for name, request in requests.items():
            if now == request.arrival:
                script = (scripts or {}).get(name, [])
                server.add(name, request.prompt, request.max_tokens, request.params, script)
            elif (
                now == request.arrival + request.abort_after
                and not server.output(name).finish_reason
            ):
                server.abort(name)
                aborted.add(name)
        if now >= last_arrival and not server.busy():
            break
        if settings.poison:
            server.poison()
        started = time.perf_counter()
        steps.append(server.step())
        seconds += time.perf_counter() - started
        # Even at one prompt token a step, some request gains a token within `longest` steps.
        idle = not server.busy() or any(
            request_step.new_tokens for request_step in steps[-1].request_steps
        )
        quiet = 0 if idle else quiet + 1
        if quiet > 4 * longest or now > last_arrival + 8 * longest * len(requests):
            raise StalledError(f"After {now} steps the engine has still not ended its requests.")
    outputs = {name: server.output(name) for name in requests}
    return Served(
        outputs, steps, server.effective_features(), server.held_blocks(), aborted, seconds
    )


def serve_alone(
    driver: DecodingDriver, settings: Settings, prompt: Sequence[int], length: int, params: Params
) -> Output:
    return serve(driver, settings, {"A": Request(tuple(prompt), length, params)}).outputs["A"]
