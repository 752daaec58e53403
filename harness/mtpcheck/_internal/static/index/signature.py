"""Binds the shape of a call to a signature, by the interpreter's rules."""

from typing import NamedTuple


class Signature(NamedTuple):
    positional: tuple[str, ...] = ()
    positional_only: int = 0
    keyword_only: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    varargs: str | None = None
    varkw: str | None = None

    def takes_keyword(self, name: str) -> bool:
        return name in self.keyword_only or name in self.positional[self.positional_only :]

    def describe(self, skip: int = 0) -> str:
        """The parameter list, without the first `skip`, which the caller does not write."""
        parts = [f"{name}=..." if name in self.optional else name for name in self.positional]
        if self.positional_only > skip:
            parts.insert(self.positional_only, "/")
        parts = parts[skip:]
        if self.varargs or self.keyword_only:
            parts.append(f"*{self.varargs or ''}")
        parts += [f"{name}=..." if name in self.optional else name for name in self.keyword_only]
        if self.varkw:
            parts.append(f"**{self.varkw}")
        return f"({', '.join(parts)})"


class Shape(NamedTuple):
    """The arguments of a call, as far as binding cares."""

    positional: int = 0
    keywords: tuple[str, ...] = ()
    more_positional: bool = False  # a `*` of unknown length
    more_keywords: bool = False  # a `**` of unknown keys
    sometimes: tuple[str, ...] = ()  # those of the keywords that only some paths pass


class Problem(NamedTuple):
    rule: str
    names: tuple[str, ...] = ()
    given: int = 0
    limit: int = 0


def bind(signature: Signature, shape: Shape, implicit: int = 0) -> list[Problem]:
    """Why the call raises TypeError whatever its unknown parts hold; empty if it may bind.

    `implicit` counts the arguments that are put in front, such as `self`.
    """
    names, only = signature.positional, signature.positional_only
    given = shape.positional + implicit
    problems = []
    if shape.keywords:
        problems += _keyword_problems(signature, shape, given)
    if given > len(names) and signature.varargs is None:
        problems.append(Problem("surplus-argument", (), shape.positional, len(names) - implicit))
    missing = []
    if not shape.more_positional:
        for place in range(given, len(names)):
            name = names[place]
            by_keyword = place >= only and (shape.more_keywords or name in shape.keywords)
            if not by_keyword and name not in signature.optional:
                missing.append(name)
    if not shape.more_keywords:
        for name in signature.keyword_only:
            if name not in shape.keywords and name not in signature.optional:
                missing.append(name)
    if missing:
        problems.append(Problem("missing-argument", tuple(missing), shape.positional))
    return problems


def _keyword_problems(signature: Signature, shape: Shape, given: int) -> list[Problem]:
    names, only = signature.positional, signature.positional_only
    wrong: dict[str, list[str]] = {}
    for number, name in enumerate(shape.keywords):
        place = names.index(name) if name in names else -1
        if only <= place < given or name in shape.keywords[:number]:
            rule = "duplicate-argument"
        elif place >= only or name in signature.keyword_only or signature.varkw:
            continue
        else:
            rule = "unknown-argument" if place < 0 else "positional-only"
        wrong.setdefault(rule, []).append(name)
    return [Problem(rule, tuple(found)) for rule, found in wrong.items()]
