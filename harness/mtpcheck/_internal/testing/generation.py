"""What an engine did in a `decoding` scenario, as a user's own law sees it.

These types are public. They are kept apart from those of the results, which may change with a law.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mtpcheck._internal.results import outputs
from mtpcheck._internal.results.step_trace import StepTrace, TracedRequest, TracedStep
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request
from mtpcheck._internal.testing.not_run import NotRunError


@dataclass(frozen=True, kw_only=True)
class Output:
    """What a client has received for one request."""

    request: Request
    tokens: tuple[int, ...]
    #: "stop", "length", "abort" or "repetition".
    finish_reason: str | None
    #: If the request asked for logprobs, a {token id: logprob} mapping for each output token, with
    #: that token and the likeliest ones.
    logprobs: tuple[Mapping[int, float], ...]
    #: The engine's own counts of the drafts that it verified, and of those that it accepted.
    drafted: int
    accepted: int


@dataclass(frozen=True, kw_only=True)
class RequestStep:
    """What one step did for one request."""

    #: The drafts that this step verified, and how many of them it accepted.
    drafts: tuple[int, ...]
    accepted: int
    #: The tokens that this step added to the output.
    new_tokens: tuple[int, ...]
    #: The drafts for the next step.
    next_drafts: tuple[int, ...]
    #: For each KV cache group, the slots that this step wrote.
    slots: tuple[tuple[int, ...], ...]


@dataclass(frozen=True, kw_only=True)
class Step:
    """One step of the engine."""

    #: The requests that it scheduled or gave tokens to, by name.
    requests: Mapping[str, RequestStep]
    #: The names of the requests that lost their KV cache in this step.
    preempted: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Generation:
    """The steps and outputs of one scenario. Its requests are named "A", "B" and so on."""

    scenario: DecodingScenario
    #: The further samples of request "A" are named "A.1", "A.2" and so on.
    outputs: Mapping[str, Output]
    _steps: tuple[Step, ...] | None = field(repr=False)

    @property
    def steps(self) -> tuple[Step, ...]:
        """Raises NotRunError for a server or a backend, as a law would pass on an empty list."""
        if self._steps is None:
            raise NotRunError("this engine takes whole requests, so its steps cannot be seen")
        return self._steps


def generation_of(
    scenario: DecodingScenario, trace: StepTrace | None, served: Mapping[str, outputs.Output]
) -> Generation:
    requests = scenario.named()
    return Generation(
        scenario=scenario,
        _steps=None if trace is None else tuple(map(_step, trace.steps)),
        outputs={name: _output(requests[name.partition(".")[0]], served[name]) for name in served},
    )


def _step(step: TracedStep) -> Step:
    requests = {own.request: _request_step(own) for own in step.requests}
    return Step(requests=requests, preempted=step.preempted)


def _request_step(own: TracedRequest) -> RequestStep:
    return RequestStep(
        drafts=own.verified,
        accepted=own.accepted,
        new_tokens=own.new_tokens,
        next_drafts=own.proposed,
        slots=own.slots,
    )


def _output(request: Request, output: outputs.Output) -> Output:
    logprobs = tuple(
        {**dict(zip(entry.top_tokens, entry.top_logprobs, strict=True)), entry.token: entry.logprob}
        for entry in output.logprobs
    )
    return Output(
        request=request,
        tokens=tuple(output.tokens),
        finish_reason=output.finish_reason,
        logprobs=logprobs,
        drafted=output.drafted,
        accepted=output.accepted,
    )
