"""Words the steps of a scenario, for `replay --trace` and for the page."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from mtpcheck._internal.report.text import printable
from mtpcheck._internal.results.debugging import JournalStep
from mtpcheck._internal.results.step_trace import StepTrace, TracedRequest, TracedStep
from mtpcheck._internal.results.text_table import aligned

COLUMNS = (
    "request",
    "cached",
    "drafts",
    "accepted",
    "new tokens",
    "next drafts",
    "KV slots written",
)
_MARK, _NO_MARK = ">> ", "   "


def events_of(step: TracedStep) -> str:
    """Tell what happened in a step besides computing tokens, in sentences."""
    events = [
        *(f"{name} arrives." for name in step.added),
        *(f"{name} is aborted." for name in step.aborted),
        *(f"{name} is preempted." for name in step.preempted),
        *(f"{own.request} resumes." for own in step.requests if own.resumed),
    ]
    if step.crashed:
        events.append("The engine crashes.")
    elif not step.requests:
        events.append("The step reports no request.")
    return " ".join(events)


def cells_of(own: TracedRequest) -> list[str]:
    """Return a text for each of `COLUMNS`."""
    return [
        own.request,
        str(own.cached) if own.slots else "",
        _tokens(own.verified),
        f"{own.accepted} of {len(own.verified)}" if own.verified else "",
        f"[{own.start}] {_tokens(own.new_tokens)}" if own.new_tokens else "",
        _tokens(own.proposed),
        " | ".join(map(_ranges, own.slots)),
    ]


def render_trace(trace: StepTrace, marks: Mapping[int, str]) -> str:
    """Tabulate the steps of `decoding`. `marks` has a remark for each step to point out."""
    rows = [["step", *COLUMNS]]
    rows += [[str(s.number), *cells_of(own)] for s in trace.steps for own in s.requests]
    table = iter(aligned(rows))
    lines = [_NO_MARK + next(table)]

    def is_idle(step: TracedStep) -> bool:
        return step == TracedStep(step.number) and step.number not in marks

    for idle, group in groupby(trace.steps, is_idle):
        steps = list(group)
        if idle and len(steps) > 1:
            first, last = steps[0].number, steps[-1].number
            lines.append(f"{_NO_MARK}{first:<4}  No step from here to {last} reports a request.")
        else:
            lines += [line for step in steps for line in _step_lines(step, table, marks)]
    lines.append("[i] is the index of the first new token in the request's output.")
    return printable("\n".join(lines))


def _step_lines(step: TracedStep, table: Iterator[str], marks: Mapping[int, str]) -> list[str]:
    """Word one step. The rows of its requests are the next ones of `table`."""
    lines = [f"{step.number:<4}  {events}"] if (events := events_of(step)) else []
    lines += [next(table) for _ in step.requests]
    if step.number in marks:
        lines.append(f"{'':<6}^ {marks[step.number]}")
    return [(_MARK if step.number in marks else _NO_MARK) + line for line in lines]


def render_journal(steps: Iterable[JournalStep], marks: Mapping[int, str]) -> str:
    """List the steps of another law. `marks` has a remark for each step to point out."""
    lines = []
    for step in steps:
        margin = _MARK if step.number in marks else _NO_MARK
        lines.append(f"{margin}step {step.number}: {step.title}")
        lines += [f"{_NO_MARK}  {line}" for line in step.lines]
        if step.number in marks:
            lines.append(f"{_MARK}  ^ {marks[step.number]}")
    return printable("\n".join(lines))


def _tokens(tokens: Sequence[int]) -> str:
    return " ".join(map(str, tokens))


def _ranges(numbers: Sequence[int]) -> str:
    """Shorten consecutive numbers, as in "4-7, 12"."""
    groups = groupby(enumerate(numbers), lambda pair: pair[1] - pair[0] if pair[1] >= 0 else pair)
    runs = [[number for _, number in run] for _, run in groups]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
