"""Applies fixes to files with libcst. Only the fixed calls change."""

import ast
import difflib
import io
import re
import tokenize
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import libcst as cst

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.files import write_atomically
from mtpcheck._internal.static.rules.outcome import Fix

_TIGHT_EQUALS = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))


@dataclass(frozen=True)
class Rewrite:
    """A file before and after its fixes. `fixes` counts the fixed calls."""

    path: Path
    before: bytes
    after: bytes
    fixes: int

    def diff(self, name: str) -> bytes:
        """A unified diff in the file's own encoding, so that `git apply` and `patch` accept it."""
        old, new = self.before.splitlines(keepends=True), self.after.splitlines(keepends=True)
        path = name.encode(errors="surrogateescape")
        lines = difflib.diff_bytes(difflib.unified_diff, old, new, b"a/" + path, b"b/" + path)
        ending = b"\n\\ No newline at end of file\n"
        return b"".join(line if line.endswith(b"\n") else line + ending for line in lines)

    def write(self) -> None:
        try:
            if self.path.read_bytes() != self.before:
                raise UsageError(f"{self.path} changed during the scan, so it was left alone")
            write_atomically(self.path, self.after)
        except OSError as error:
            raise UsageError(f"cannot write {self.path}: {error.strerror}") from error


def rewrites(fixes: Iterable[Fix]) -> list[Rewrite]:
    by_path: dict[str, list[Fix]] = {}
    for fix in fixes:
        by_path.setdefault(fix.path, []).append(fix)
    return [_rewrite(Path(path), in_file) for path, in_file in sorted(by_path.items())]


def _rewrite(path: Path, fixes: list[Fix]) -> Rewrite:
    before = path.read_bytes()
    encoding = tokenize.detect_encoding(io.BytesIO(before).readline)[0]
    text, applied = before.decode(encoding), 0
    line_starts = [0, *(found.end() for found in re.finditer(r"\r\n|\r|\n", text))]

    def offset(line: int, column: int) -> int:
        rest = text[line_starts[line - 1] : line_starts[line - 1] + column]
        return line_starts[line - 1] + len(rest.encode()[:column].decode(errors="ignore"))

    # Work from the end of the file, so that the offsets of the remaining fixes stay valid.
    edits = [
        (
            offset(fix.span.line, fix.span.column),
            offset(fix.span.end_line, fix.span.end_column),
            fix,
        )
        for fix in sorted(fixes, key=lambda fix: (-fix.span.line, -fix.span.column))
    ]
    limit = len(text)
    for start, end, fix in edits:
        if end > limit:
            continue  # this call contains one that was just fixed, so it is left to the next run
        if re.sub(r"\r\n?", "\n", text[start:end]) != fix.source:
            raise UsageError(f"{path} changed during the scan, so it was left alone")
        text = text[:start] + _mended_call(text[start:end], fix) + text[end:]
        limit = start
        applied += 1
    after = text.encode(encoding)
    ast.parse(after)
    return Rewrite(path, before, after, applied)


def _mended_call(source: str, fix: Fix) -> str:
    # The call may span lines that only the code around it joins, so parse it in parentheses.
    call = cst.parse_expression(f"({source})")
    assert isinstance(call, cst.Call)
    arguments = list(call.args)
    for name, value in fix.arguments:
        new = cst.Arg(cst.parse_expression(value), cst.Name(name), _TIGHT_EQUALS)
        arguments = _append_argument(call, arguments, new)
    ending = re.search(r"\r\n|\r|\n", source)
    module = cst.Module([], default_newline=ending[0] if ending else "\n")
    return module.code_for_node(call.with_changes(args=arguments))[1:-1]


def _append_argument(call: cst.Call, arguments: list[cst.Arg], new: cst.Arg) -> list[cst.Arg]:
    """Add an argument at the end of a call, laid out as the others are."""
    if not arguments:
        return [new]
    *others, last = arguments
    if isinstance(last.value, cst.GeneratorExp) and not last.value.lpar:
        value = last.value.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
        last = last.with_changes(value=value)
    comma = last.comma if isinstance(last.comma, cst.Comma) else None
    closing = comma.whitespace_after if comma else last.whitespace_after_arg
    previous = others[-1].comma if others else None
    leading = (
        previous.whitespace_after
        if isinstance(previous, cst.Comma)
        else call.whitespace_before_args
    )
    gap: cst.BaseParenthesizableWhitespace = cst.SimpleWhitespace(" ")
    if isinstance(leading, cst.ParenthesizedWhitespace):
        gap = leading.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=())
        if isinstance(closing, cst.ParenthesizedWhitespace):  # a comment stays with its argument
            gap = gap.with_changes(first_line=closing.first_line)
            closing = closing.with_changes(first_line=cst.TrailingWhitespace())
    last = last.with_changes(
        comma=cst.Comma(whitespace_after=gap), whitespace_after_arg=cst.SimpleWhitespace("")
    )
    if comma:
        return [*others, last, new.with_changes(comma=cst.Comma(whitespace_after=closing))]
    return [*others, last, new.with_changes(whitespace_after_arg=closing)]
