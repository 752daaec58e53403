"""Checks that no step writes a KV slot that holds a live token."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.results.outputs import Step
from mtpcheck._internal.results.step_trace import StepTrace
from mtpcheck._internal.worker.laws.decoding.violation import Violation


class SharedSlot(NamedTuple):
    finding: Finding
    #: The two requests that share the slot, each with its number of output tokens before the step.
    damaged_from: dict[str, int]


def shared_slots(steps: Sequence[Step]) -> Iterator[SharedSlot]:
    """Yield the first slot that each request writes over a live token of each other request.

    Requests may share the slots of a common prefix, as long as they only read them.
    """
    generated: Counter[str] = Counter()
    seen = set()
    for number, step in enumerate(steps):
        for group, slots in enumerate(step.slots):
            owners = {slot: name for name, held in slots.held.items() for slot in held}
            for name, written in slots.written.items():
                for slot in written:
                    if (owner := owners.get(slot)) and (name, owner) not in seen:
                        seen.add((name, owner))
                        message = (
                            f"In step {number}, request {name} overwrites a token that request "
                            f"{owner} still needs: its 'slot_mapping' for KV cache group {group} "
                            f"has slot {slot}."
                        )
                        finding = Violation(
                            "shared-slot", "slot_mapping", message, "a free slot", written
                        ).finding
                        trace = StepTrace(wrong_step=number)
                        yield SharedSlot(
                            replace(finding, request=name, index=generated[name], trace=trace),
                            {request: generated[request] for request in (name, owner)},
                        )
                    owners[slot] = name
        for request_step in step.request_steps:
            generated[request_step.request] += len(request_step.new_tokens)
