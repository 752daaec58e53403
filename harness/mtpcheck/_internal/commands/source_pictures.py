"""Attaches source excerpts to findings, and the other calls of a failing callee.

The HTML report draws these as a finding's "picture", and cannot read the engine's files itself.
"""

import ast
import re
import tokenize
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.report.scan import raised
from mtpcheck._internal.results.model import Finding, Note, Run
from mtpcheck._internal.results.pictures import Alias, Call, Excerpt, Picture, Site
from mtpcheck._internal.search.patch.parsing import parse_text
from mtpcheck._internal.static.assemble import Scan
from mtpcheck._internal.static.rules.outcome import CallRecord
from mtpcheck._internal.static.scan import Scanner

_CONTEXT_LINES = 3
_MAX_MARKED_LINES = 14
_MAX_EXCERPTS = 5
_MAX_SITES = 40
_MAX_LINE_LENGTH = 240
_HOLDER_IN_MESSAGE = re.compile(r"(?:, and|object that) (.+) (?:shares it|holds too)")


class Sources:
    """Reads excerpts from the files under an engine's root. Each file is read once."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._lines: dict[str, list[str]] = {}
        self._last_lines: dict[str, dict[int, int]] = {}

    def illustrate(self, finding: Finding) -> Finding:
        """Add an excerpt for the finding's own location, and for each one that a note names."""
        located = [note for note in finding.notes if note.path and note.line]
        at_finding = [
            note for note in located if (note.path, note.line) == (finding.path, finding.line)
        ]
        first = at_finding[0] if at_finding else Note("", "", finding.path, finding.line)
        distinct = {(note.path, note.line): note for note in reversed([first, *located])}
        ordered = sorted(distinct.values(), key=[first, *located].index)
        excerpts = tuple(filter(None, map(self._excerpt, ordered[:_MAX_EXCERPTS])))
        if not excerpts:
            return finding
        return replace(finding, picture=replace(finding.picture or Picture(), excerpts=excerpts))

    def statement(self, path: str, line: int) -> str:
        """The statement that starts on a line, joined into one line."""
        lines = self._read(path)[line - 1 : self._last_line(path, line)]
        joined = " ".join(text.strip() for text in lines).removesuffix(",")
        return _truncate(joined.replace("( ", "(").replace(", )", ")").replace(" )", ")"))

    def _excerpt(self, note: Note) -> Excerpt | None:
        if not (note.path and note.line and note.line <= len(lines := self._read(note.path))):
            return None
        last = self._last_line(note.path, note.line)
        is_function = lines[note.line - 1].lstrip().startswith(("def ", "async def ", "@"))
        first = note.line if is_function else max(note.line - _CONTEXT_LINES, 1)
        after = 4 * _CONTEXT_LINES if is_function and not note.label else _CONTEXT_LINES
        shown = tuple(map(_truncate, lines[first - 1 : last + after]))
        return Excerpt(note.label, note.path, first, shown, note.line, last)

    def _read(self, path: str) -> list[str]:
        if path not in self._lines:
            self._lines[path] = []
            with (
                suppress(OSError, SyntaxError, ValueError),
                tokenize.open(self._root / path) as file,
            ):
                self._lines[path] = [line.rstrip() for line in file]
        return self._lines[path]

    def _last_line(self, path: str, line: int) -> int:
        """The last line of the call, simple statement or `def` header that starts on a line."""
        if path not in self._last_lines:
            ends = self._last_lines[path] = {}
            with suppress(SyntaxError, ValueError, RecursionError):  # as for a C++ file
                for node in ast.walk(parse_text("\n".join(self._read(path)))):
                    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                        head = [*ast.walk(node.args), node.returns, node]
                        ends[node.lineno] = max(getattr(part, "lineno", 0) for part in head)
                    elif isinstance(node, ast.Call | ast.stmt) and not hasattr(node, "body"):
                        ends[node.lineno] = max(ends.get(node.lineno, 0), node.end_lineno or 0)
        return min(self._last_lines[path].get(line, line), line + _MAX_MARKED_LINES - 1)


def scan_with_pictures(
    package: Path, root: Path, checks: Sequence[str], progress: Callable[[str], None]
) -> Run:
    """Scan an engine. If a call fails, a second pass lists the other calls of its callee."""
    scanner, sources = Scanner([package], root=root, progress=progress), Sources(root)
    scanned = scanner.scan(checks)
    run = scanner.shown(scanned.run)
    findings = list(run.findings)
    if callees := set(filter(None, map(_callee_name, findings))):
        records = scanner.scan(["calls"], record=callees.__contains__).records
        for number, finding in enumerate(findings):
            if _callee_name(finding):
                call = _call_picture(finding, records, sources, _fix_diff(scanned, finding))
                findings[number] = replace(finding, picture=Picture(call=call))
    return replace(
        run,
        findings=[sources.illustrate(_with_alias_picture(finding)) for finding in findings],
    )


def _with_alias_picture(finding: Finding) -> Finding:
    if finding.check != "aliasing" or not (holder := _HOLDER_IN_MESSAGE.search(finding.message)):
        return finding
    writer, _, field = finding.subject.partition(" #")[0].partition(": ")
    alias = Alias(field, finding.rule == "shared-write", f"{writer}()", (holder[1].strip("'"),))
    return replace(finding, picture=Picture(alias=alias))


def _definition_notes(finding: Finding) -> list[Note]:
    is_call = finding.check == "calls"
    return [note for note in finding.notes if is_call and note.label == "defined at" and note.text]


def _callee_name(finding: Finding) -> str | None:
    return next((note.text.partition("(")[0] for note in _definition_notes(finding)), None)


def _call_picture(
    finding: Finding, records: list[CallRecord], sources: Sources, diff: str | None
) -> Call:
    """List the calls of a finding's callee, leaving out other functions of the same name."""
    locations = {(note.path, note.line) for note in _definition_notes(finding)}
    calls, signatures = [], set()
    for record in records:
        if matching := {
            definition.signature
            for definition in record.definitions
            if (definition.path, definition.line) in locations
        }:
            calls.append(record)
            signatures |= matching
    # The finding's own call comes first, then the other failing ones, then those in its file.
    calls.sort(
        key=lambda call: (
            (call.path, call.line) != (finding.path, finding.line),
            call.status != "failed",
            call.path != finding.path,
        )
    )
    sites = tuple(
        Site(
            call.path, call.line, call.status, sources.statement(call.path, call.line), _error(call)
        )
        for call in calls[:_MAX_SITES]
    )
    left_out = len(calls) - len(sites)
    return Call(_callee_name(finding) or "", tuple(sorted(signatures)), sites, left_out, diff)


def _error(record: CallRecord) -> str:
    return raised(record) if record.status == "failed" else ""


def _fix_diff(scanned: Scan, finding: Finding) -> str | None:
    if finding not in scanned.fixes or finding.path is None:
        return None
    from mtpcheck._internal.static.rewrite import rewrites  # libcst is slow to import

    try:
        (rewrite,) = rewrites([scanned.fixes[finding]])
    except (UsageError, OSError, SyntaxError):  # the finding is still valid without a diff
        return None
    return rewrite.diff(finding.path).decode(errors="replace")


def _truncate(text: str) -> str:
    return text if len(text) <= _MAX_LINE_LENGTH else f"{text[: _MAX_LINE_LENGTH - 3]}..."
