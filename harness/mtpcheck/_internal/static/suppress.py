"""Reads the comments `# mtpcheck: ignore` and `# mtpcheck: ignore[rule, ...]`."""

import io
import re
import tokenize
from contextlib import suppress
from typing import Final

from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.static.index.entities import Module
from mtpcheck._internal.static.rules.catalogue import names_rule

_COMMENT: Final = re.compile(r"#\s*mtpcheck:\s*ignore(?:\s*\[([^\]]*)\]|(?![\w\[-]))")
_NO_CODE: Final = (tokenize.NL, tokenize.COMMENT, tokenize.INDENT, tokenize.DEDENT)


class Suppressions:
    """The ignore comments of one file.

    A comment covers the statement that contains it or, on a line of its own, the next statement.
    """

    def __init__(self, module: Module) -> None:
        self._ranges: list[tuple[int, int, list[str]]] = []  # first line, last line, rule names
        source = b"\n".join(module.lines)
        if b"mtpcheck" in source:
            with suppress(tokenize.TokenError, SyntaxError):
                self._read(source.decode())

    def _read(self, source: str) -> None:
        start, pending = 0, []
        for token in tokenize.generate_tokens(io.StringIO(source).readline):
            line, _ = token.start
            if token.type == tokenize.COMMENT and (found := _COMMENT.search(token.string)):
                pending.append((found[1] or "").replace(",", " ").split())
            elif token.type == tokenize.NEWLINE:
                self._ranges += [(start, line, names) for names in pending]
                start, pending = 0, []
            elif token.type not in _NO_CODE:
                start = start or line

    def covers(self, finding: Finding) -> bool:
        return any(
            first <= (finding.line or 0) <= last
            and (not names or any(names_rule(name, finding.check, finding.rule) for name in names))
            for first, last, names in self._ranges
        )
