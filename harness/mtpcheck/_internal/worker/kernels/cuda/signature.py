"""The parameter list of a Python function or of a compiled operator."""

from typing import NamedTuple


class Signature(NamedTuple):
    """Parameter names, grouped by how they may be passed."""

    positional: tuple[str, ...] = ()
    positional_only: int = 0  # how many of `positional` cannot be passed by keyword
    keyword_only: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()  # the parameters that have a default
    varargs: str | None = None
    varkw: str | None = None

    def takes_keyword(self, name: str) -> bool:
        return name in self.keyword_only or name in self.positional[self.positional_only :]

    def describe(self, skip: int = 0) -> str:
        """The parameter list as text, without the first `skip`, which the caller does not write."""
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
