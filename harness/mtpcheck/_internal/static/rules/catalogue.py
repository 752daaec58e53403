"""The rules of the source checks. Each has a page under `docs/rules/`."""

from typing import Final

RULES: Final = {
    "calls/missing-argument": "A call leaves out a required argument.",
    "calls/unknown-argument": "A call passes a keyword that the callee does not have.",
    "calls/surplus-argument": "A call passes more positional arguments than the callee takes.",
    "calls/duplicate-argument": "A call gives one parameter two values.",
    "calls/positional-only": "A call passes by keyword what can only be passed by position.",
    "calls/unpack-count": "A tuple is unpacked into the wrong number of names.",
    "calls/missing-attribute": "An attribute that is used does not exist, or cannot be set.",
    "calls/frozen-field": "A field of a NamedTuple or frozen dataclass is assigned to.",
    "aliasing/shared-rebind": "A callee rebinds a field of an object that has a second holder.",
    "aliasing/shared-write": "A callee writes in place into a field that a second holder shares.",
    "init/reset-by-base": "A base constructor runs late or twice, and resets what was set.",
    "init/skipped-base": "A base constructor never runs, and inherited code reads what it sets.",
}


def names_rule(name: str, check: str, rule: str) -> bool:
    """Whether a user's name, such as `calls` or `missing-argument`, covers a rule."""
    return name in (check, rule, f"{check}/{rule}")


def is_rule_name(name: str) -> bool:
    return any(names_rule(name, *qualified.split("/")) for qualified in RULES)
