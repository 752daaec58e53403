"""Tells how a failure came about: what happened, what it needs, and where the fault may be."""

from collections.abc import Iterator, Sequence

from mtpcheck._internal.results.model import WRONG_COUNT, Finding, Suspect
from mtpcheck._internal.results.step_trace import TracedRequest
from mtpcheck._internal.search.locate.clues import Clues
from mtpcheck._internal.search.locate.twins import WITHOUT_SPECULATION

#: No scenario breaks these rules without speculation, so that twin goes without saying.
_RULES_OF_DRAFTS = ("wrong-draft", "wrong-acceptance", WRONG_COUNT)
_MOST_NAMES = 3


def tell_story(clues: Clues, suspects: Sequence[Suspect]) -> str:
    sentences = [*_events(clues.finding), *_twins(clues), *_conclusion(clues, suspects)]
    return " ".join(sentences)


def _events(finding: Finding) -> Iterator[str]:
    """Tell what the step trace has of the request, up to the step that went wrong."""
    trace, name = finding.trace, finding.request
    if trace is None or (wrong := trace.wrong_step) is None:
        return
    shows = f"The failure shows in step {wrong}"
    own = [(number, step) for number, step in trace.of_request(name or "") if number <= wrong]
    if sum(number == wrong for number, _ in own) > 1:
        return  # The engine serves a whole request in one step, whose number says nothing.
    if resumed := [number for number, step in own if step.resumed]:
        preempted = [step.number for step in trace.steps[: resumed[-1]] if name in step.preempted]
        when = f" in step {preempted[-1]}" if preempted else ""
        yield f"Request {name} was preempted{when}, and resumed in step {resumed[-1]}."
    verified = [(number, step) for number, step in own if step.verified]
    if not verified:
        yield f"{shows}."
    elif (last := verified[-1])[0] == wrong:
        yield f"{shows}, in which request {name} had {_acceptance(last[1])}."
    else:
        yield f"{shows}, after request {name} had {_acceptance(last[1])} in step {last[0]}."


def _acceptance(step: TracedRequest) -> str:
    if len(step.verified) == 1:
        return f"its draft {'accepted' if step.accepted else 'rejected'}"
    return f"{step.accepted} of its {len(step.verified)} drafts accepted"


def _twins(clues: Clues) -> Iterator[str]:
    evidence, finding = clues.evidence, clues.finding
    obvious = WITHOUT_SPECULATION if finding.rule in _RULES_OF_DRAFTS else None
    if labels := [label for label in evidence.only_failing if label != obvious]:
        yield f"The scenario passes {_listed(labels, 'or')}."
    if evidence.differences:
        first = evidence.differences[0]
        twin = f"at {clues.revision}" if clues.differs_from_revision else "in a run that passes"
        written = "".join(f", last written at {at.path}:{at.number}" for at in first.written_at[:1])
        yield (
            f"The first piece of request {finding.request}'s state to differ is '{first.name}' "
            f"after step {first.step}{written}: it has {first.got} in place of {first.expected} "
            f"{twin}."
        )


def _conclusion(clues: Clues, suspects: Sequence[Suspect]) -> Iterator[str]:
    if not suspects:
        return
    first, finding = suspects[0], clues.finding
    place = f"{first.path}:{first.line}"
    if culprits := clues.culprits:
        names = _listed([f"{one.name}()" if one.name else one.path for one in culprits], "and")
        if len(culprits) > _MOST_NAMES:
            names = f"{len(culprits)} of the changed functions"
        yield f"Reverting {names} to {clues.revision} makes it pass, so look at {place}."
    elif (first.path, first.line) != (finding.path, finding.line):
        within = f"in {first.function}(), " if first.function else ""
        yield f"The best guess is that the fault is {within}at {place}."


def _listed(items: Sequence[str], conjunction: str) -> str:
    return f"{', '.join(items[:-1])} {conjunction} {items[-1]}" if items[1:] else items[0]
