"""Runs requests on an engine until they end, and records what happened."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from itertools import count

from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.results.outputs import Output, RequestStep, Step
from mtpcheck._internal.scenarios.decoding import Request, Settings
from mtpcheck._internal.worker.engine_starts import starting_engine
from mtpcheck._internal.worker.engines.generation import DecodingDriver, EngineSession
from mtpcheck._internal.worker.engines.text_params import settings_for
from mtpcheck._internal.worker.laws.global_seeds import seed_global_generators


class StalledError(Exception):
    """The engine has unfinished requests, and has made no progress for many steps."""

    def finding(self, check: str) -> Finding:
        return Finding(check, "stalled", "error", str(self), subject="finish_reason")


@dataclass(frozen=True)
class ServedRequest:
    """What the engine did for one request."""

    name: str
    output: Output
    steps: list[RequestStep]
    aborted: bool = False
    #: The number of new tokens in each step that gave it any after it was aborted.
    after_abort: tuple[int, ...] = ()
    #: Whether the engine crashed or stalled before it had ended the request.
    interrupted: bool = False


@dataclass
class ServeResult:
    """The outputs of some requests, and the steps of the engine that produced them."""

    outputs: dict[str, Output] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    effective_features: dict[str, int] = field(default_factory=dict)
    #: The engine's sampling parameters that some request has set.
    params_set: list[str] = field(default_factory=list)
    #: The number of KV blocks that are not free at the end.
    held_blocks: int = 0
    #: For each aborted request, the number of steps before its abort.
    aborted: dict[str, int] = field(default_factory=dict)
    #: The time spent in steps, which leaves out the start of the engine.
    seconds: float = 0.0
    #: The crash or stall that ended the run. The outputs are then those of the steps before it.
    error: Exception | None = None

    def request(self, name: str) -> ServedRequest:
        output = self.outputs[name]
        interrupted = bool(self.error) and not output.finish_reason
        late = self.steps_of(name, self.aborted.get(name, len(self.steps)))
        after_abort = tuple(len(step.new_tokens) for step in late if step.new_tokens)
        return ServedRequest(
            name, output, self.steps_of(name), name in self.aborted, after_abort, interrupted
        )

    def steps_of(self, request: str, start: int = 0) -> list[RequestStep]:
        """List what each step of the engine did for one request, from step `start` on."""
        return [
            request_step
            for step in self.steps[start:]
            for request_step in step.request_steps
            if request_step.request == request
        ]


class RunWatcher:
    """Hears of a scenario's own run, and not of the runs that only work out what is right."""

    def begin(self) -> None:
        """The engine has started, and has no request yet."""

    def before_step(self, number: int) -> None:
        """The numbers are those of the step trace."""

    def after_step(self, number: int, served: ServeResult) -> None:
        """The step is the last of `served.steps`."""

    def end(self) -> None:
        """The last step has run, or has crashed."""


_watchers: list[RunWatcher] = []


@contextmanager
def watching(watcher: RunWatcher) -> Iterator[None]:
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.remove(watcher)


def before_each_step(call: Callable[[int], None]) -> AbstractContextManager[None]:
    """Within the block, call a function with the number of each step that is about to run.

    Its caller is the frame that then plays the step, which a debugger relies on.
    """
    watcher = RunWatcher()
    vars(watcher)["before_step"] = call
    return watching(watcher)


def serve(
    driver: DecodingDriver,
    settings: Settings,
    requests: Mapping[str, Request],
    scripts: Mapping[str, list[int]] | None = None,
) -> ServeResult:
    """Start an engine, add and abort each request at its step, and run until all have ended.

    `scripts` has the scripted drafts of each request, as `EngineSession.add` takes them.
    """
    served = serve_until_error(driver, settings, requests, scripts or {})
    if served.error:
        raise served.error
    return served


def serve_until_error(
    driver: DecodingDriver,
    settings: Settings,
    requests: Mapping[str, Request],
    scripts: Mapping[str, list[int]],
    is_watched: bool = False,
) -> ServeResult:
    """Like `serve`, but if a step crashes or the engine stalls, return what came before.

    `is_watched` says that this is the scenario's own run, of which each `RunWatcher` hears.
    """
    longest = max(len(request.prompt) + request.max_tokens for request in requests.values())
    params = [request.params for request in requests.values()]
    with starting_engine():
        session = driver.start(settings_for(settings, params), longest)
        seed_global_generators((settings, requests))
        session.expect(params)
    last_arrival = max(request.arrival for request in requests.values())
    served, stalled_steps = ServeResult(), 0
    watchers = list(_watchers) if is_watched else []
    for watcher in watchers:
        watcher.begin()
    try:
        for number in count():
            _add_and_abort(session, number, requests, scripts, served)
            if number >= last_arrival and not session.busy():
                break
            if settings.poison:
                session.poison()
            if settings.dummy_steps:
                session.dummy_step()
            for watcher in watchers:
                watcher.before_step(number)
            started = time.perf_counter()
            step = session.step()
            served.seconds += time.perf_counter() - started
            served.steps.append(step)
            for watcher in watchers:
                watcher.after_step(number, served)
            gained_tokens = any(request_step.new_tokens for request_step in step.request_steps)
            stalled_steps = stalled_steps + 1 if session.busy() and not gained_tokens else 0
            # Even at one prompt token a step, some request gains a token within `longest` steps.
            if stalled_steps > 4 * longest or number > last_arrival + 8 * longest * len(requests):
                raise StalledError(
                    f"The engine still has unfinished requests after {number} steps."
                )
    except Exception as error:
        served.error = error
        served.outputs = {
            name: _as_of_last_step(session.output(name), served.steps_of(name))
            for name in served.outputs
        }
        return served
    finally:
        for watcher in watchers:
            watcher.end()
    served.outputs = {name: session.output(name) for name in requests}
    served.effective_features = session.effective_features()
    served.params_set = session.params_set()
    served.held_blocks = session.held_blocks()
    return served


def _add_and_abort(
    session: EngineSession,
    step_number: int,
    requests: Mapping[str, Request],
    scripts: Mapping[str, list[int]],
    served: ServeResult,
) -> None:
    for name, request in requests.items():
        if step_number == request.arrival:
            script = scripts.get(name, [])
            session.add(name, request.prompt, request.max_tokens, request.params, script)
            served.outputs[name] = Output([], None)
        elif (
            step_number == request.arrival + request.abort_after
            and not session.output(name).finish_reason
        ):
            session.abort(name)
            served.aborted[name] = step_number


def _as_of_last_step(output: Output, steps: Sequence[RequestStep]) -> Output:
    """Leave out what a step added to the output before that step crashed."""
    length = sum(len(step.new_tokens) for step in steps)
    if length >= len(output.tokens):
        return output
    return replace(output, tokens=output.tokens[:length], finish_reason=None)
