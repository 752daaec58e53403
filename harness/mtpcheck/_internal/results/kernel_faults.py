"""Tells the findings of interpreted kernels from the others, and which of them end a scenario.

Such a finding's subject is `in FUNCTION: STATEMENT`. If the call could not go on after the fault,
the subject begins with `FATAL`. So one rule can have both kinds, as `out-of-bounds` does for a
stray index and for a null pointer.
"""

from mtpcheck._internal.results.model import CRASHES, Finding

#: The rules that only a kernel breaks. A kernel that divides by zero has the rule "crash".
KERNEL_RULES = ("out-of-bounds", "uninitialised-value", "invalid-launch", "endless-loop")
FATAL = "fatal "


def is_kernel_fault(finding: Finding) -> bool:
    return finding.rule in KERNEL_RULES or _is_fatal_in_kernel(finding)


def is_fatal(finding: Finding) -> bool:
    """Say whether the engine could not go on, so that the rest of the scenario was not played."""
    return finding.rule in CRASHES or _is_fatal_in_kernel(finding)


def ends_the_run(finding: Finding) -> bool:
    """Say whether the engine crashed or stalled, and so never finished its requests."""
    return is_fatal(finding) or finding.rule == "stalled"


def names_its_cause(finding: Finding) -> bool:
    """Say whether the subject names the code that failed, and not a symptom."""
    return finding.rule in (*CRASHES, *KERNEL_RULES)


def can_mask(finding: Finding) -> bool:
    """Say whether a finding may hide another. A fault that a kernel survives hides nothing."""
    return is_fatal(finding) or not is_kernel_fault(finding)


def _is_fatal_in_kernel(finding: Finding) -> bool:
    return names_its_cause(finding) and finding.subject.startswith(FATAL)
