"""Binds the arguments of a call to a signature, by the interpreter's rules."""

from typing import NamedTuple

from mtpcheck._internal.worker.kernels.cuda.signature import Signature


class CallShape(NamedTuple):
    """What binding needs to know about a call: how many arguments it has, and which keywords."""

    positional: int = 0
    keywords: tuple[str, ...] = ()
    more_positional: bool = False  # whether it has a `*` of unknown length
    more_keywords: bool = False  # whether it has a `**` with unknown keys
    conditional_keywords: tuple[str, ...] = ()  # those of `keywords` that only some paths pass


class Problem(NamedTuple):
    """One reason why a call fails."""

    rule: str
    names: tuple[str, ...] = ()  # the parameters or keywords concerned
    given: int = 0  # the number of positional arguments, or of names that the result unpacks into
    limit: int = 0  # the number that the callee takes, or returns


def bind(signature: Signature, shape: CallShape, implicit: int = 0) -> list[Problem]:
    """Why a call raises TypeError whatever its `*` and `**` hold. Empty if it may bind.

    `implicit` counts the arguments that are put in front of the call's own, such as `self`.
    """
    names, positional_only = signature.positional, signature.positional_only
    given = shape.positional + implicit
    unfilled = {*names[given:], *signature.keyword_only}
    if given <= len(names) and not positional_only:
        # A shortcut for the usual call, where each keyword fills a parameter and none is missing.
        left = unfilled.difference(shape.keywords)
        if len(unfilled) - len(left) == len(shape.keywords) and left.issubset(signature.optional):
            return []
    problems = _keyword_problems(signature, shape, given)
    if given > len(names) and signature.varargs is None:
        problems.append(Problem("surplus-argument", (), shape.positional, len(names) - implicit))
    missing = []
    if not shape.more_positional:
        for position in range(given, len(names)):
            name = names[position]
            by_keyword = position >= positional_only and (
                shape.more_keywords or name in shape.keywords
            )
            if not by_keyword and name not in signature.optional:
                missing.append(name)
    if not shape.more_keywords:
        for name in signature.keyword_only:
            if name not in shape.keywords and name not in signature.optional:
                missing.append(name)
    if missing:
        problems.append(Problem("missing-argument", tuple(missing), shape.positional))
    return problems


def _keyword_problems(signature: Signature, shape: CallShape, given: int) -> list[Problem]:
    names, positional_only = signature.positional, signature.positional_only
    by_rule: dict[str, list[str]] = {}
    for number, name in enumerate(shape.keywords):
        position = names.index(name) if name in names else -1
        if positional_only <= position < given or name in shape.keywords[:number]:
            rule = "duplicate-argument"
        elif position >= positional_only or name in signature.keyword_only or signature.varkw:
            continue
        else:
            rule = "unknown-argument" if position < 0 else "positional-only"
        by_rule.setdefault(rule, []).append(name)
    return [Problem(rule, tuple(keywords)) for rule, keywords in by_rule.items()]
