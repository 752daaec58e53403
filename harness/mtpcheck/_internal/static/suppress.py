"""Reads the comments `# mtpcheck: ignore` and `# mtpcheck: ignore[rule, ...]`."""

import io
import re
import tokenize
from contextlib import suppress
from typing import Final, NamedTuple

from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.static.index.entities import Module
from mtpcheck._internal.static.rules.catalogue import is_rule_name, names_rule

#: The label of a note about a comment that does not silence what its author meant it to.
BAD_COMMENT: Final = "bad comment"
_COMMENT: Final = re.compile(r"#\s*mtpcheck:\s*([^#]*)")
_WITH_RULES: Final = re.compile(r"ignore\s*\[([^\]]*)\]")
# Without brackets, only an explanation may follow: several words, or any text after a dash.
_FOR_ALL_RULES: Final = re.compile(r"ignore(?:\.?|\s+[-\u2013\u2014]+\s.*|[,;.]?\s+\w[\w']*,?\s.*)")
_NO_CODE: Final = (tokenize.NL, tokenize.COMMENT, tokenize.INDENT, tokenize.DEDENT)


class _Comment(NamedTuple):
    line: int
    names: list[str] | None  # None if it covers every rule
    problem: str | None = None


class Suppressions:
    """The ignore comments of one file.

    A comment covers the statement that contains it or, on a line of its own, the next statement.
    """

    def __init__(self, module: Module) -> None:
        self._comments: list[tuple[range, _Comment]] = []  # each with the lines that it covers
        if module.header.has_suppressions:
            with suppress(tokenize.TokenError, SyntaxError):
                self._read(b"\n".join(module.lines).decode())

    def _read(self, source: str) -> None:
        start, pending = 0, []
        for token in tokenize.generate_tokens(io.StringIO(source).readline):
            line, _ = token.start
            if token.type == tokenize.COMMENT:
                pending += [_parse(text.strip(), line) for text in _COMMENT.findall(token.string)]
            elif token.type == tokenize.NEWLINE:
                self._comments += [(range(start, line + 1), comment) for comment in pending]
                start, pending = 0, []
            elif token.type not in _NO_CODE:
                start = start or line

    def covers(self, finding: Finding) -> bool:
        return any(
            names is None or any(names_rule(name, finding.check, finding.rule) for name in names)
            for lines, (_, names, _) in self._comments
            if finding.line in lines
        )

    def problems(self, at_line: int | None = None) -> list[tuple[int, str]]:
        """The line of each bad comment, and what is wrong. `at_line` selects one statement's."""
        return [
            (comment.line, comment.problem)
            for lines, comment in self._comments
            if comment.problem and (at_line is None or at_line in lines)
        ]


def _parse(text: str, line: int) -> _Comment:
    if (found := _WITH_RULES.match(text)) and (names := found[1].replace(",", " ").split()):
        unknown = [name for name in names if not is_rule_name(name)]
        return _Comment(line, names, f"there is no rule {unknown[0]!r}" if unknown else None)
    first_word = next(iter(re.findall(r"[\w/-]*\w", text.removeprefix("ignore"))), "")
    if _FOR_ALL_RULES.fullmatch(text) and not is_rule_name(first_word):
        return _Comment(line, None)
    return _Comment(line, [], f"{text!r:.60} silences nothing; write 'ignore' or 'ignore[RULE]'")
