"""Copies into findings the source that they are about, and lists a failing callee's calls."""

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
from mtpcheck._internal.static.assemble import Scan
from mtpcheck._internal.static.rules.outcome import CallRecord
from mtpcheck._internal.static.scan import Scanner

_CONTEXT = 3
_MOST_MARKED = 14
_MOST_EXCERPTS = 5
_MOST_SITES = 40
_LONGEST_LINE = 240
_HOLDER = re.compile(r"(?:, and|object that) (.+) (?:shares it|holds too)")


class Sources:
    """The files under an engine's root, each read once."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._lines: dict[str, list[str]] = {}
        self._ends: dict[str, dict[int, int]] = {}

    def illustrate(self, finding: Finding) -> Finding:
        """Add an excerpt for the finding's own place, and for each place that a note names."""
        places = [note for note in finding.notes if note.path and note.line]
        own = [note for note in places if (note.path, note.line) == (finding.path, finding.line)]
        first = own[0] if own else Note("", "", finding.path, finding.line)
        distinct = {(note.path, note.line): note for note in reversed([first, *places])}
        ordered = sorted(distinct.values(), key=[first, *places].index)
        excerpts = tuple(filter(None, map(self._excerpt, ordered[:_MOST_EXCERPTS])))
        if not excerpts:
            return finding
        return replace(finding, picture=replace(finding.picture or Picture(), excerpts=excerpts))

    def statement(self, path: str, line: int) -> str:
        """The statement that starts on a line, as one line."""
        lines = self._read(path)[line - 1 : self._end(path, line)]
        joined = " ".join(text.strip() for text in lines).removesuffix(",")
        return _cut(joined.replace("( ", "(").replace(", )", ")").replace(" )", ")"))

    def _excerpt(self, note: Note) -> Excerpt | None:
        if not (note.path and note.line and note.line <= len(lines := self._read(note.path))):
            return None
        last = self._end(note.path, note.line)
        is_function = lines[note.line - 1].lstrip().startswith(("def ", "async def ", "@"))
        first = note.line if is_function else max(note.line - _CONTEXT, 1)
        after = 4 * _CONTEXT if is_function and not note.label else _CONTEXT
        shown = tuple(map(_cut, lines[first - 1 : last + after]))
        return Excerpt(note.label, note.path, first, shown, note.line, last)

    def _read(self, path: str) -> list[str]:
        if path not in self._lines:
            self._lines[path] = []
            with suppress(OSError, SyntaxError, ValueError), tokenize.open(self._root / path) as f:
                self._lines[path] = [line.rstrip() for line in f]
        return self._lines[path]

    def _end(self, path: str, line: int) -> int:
        """The last line of the call, simple statement or function head that starts on this one."""
        if path not in self._ends:
            ends = self._ends[path] = {}
            with suppress(SyntaxError, ValueError, RecursionError):  # C++ has no ends
                for node in ast.walk(ast.parse("\n".join(self._read(path)))):
                    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                        head = [*ast.walk(node.args), node.returns, node]
                        ends[node.lineno] = max(getattr(part, "lineno", 0) for part in head)
                    elif isinstance(node, ast.Call | ast.stmt) and not hasattr(node, "body"):
                        ends[node.lineno] = max(ends.get(node.lineno, 0), node.end_lineno or 0)
        return min(self._ends[path].get(line, line), line + _MOST_MARKED - 1)


def scan_with_pictures(
    package: Path, root: Path, checks: Sequence[str], progress: Callable[[str], None]
) -> Run:
    """Scan an engine. If a call fails, a second pass lists the other calls of its callee."""
    scanner, sources = Scanner([package], root=root, progress=progress), Sources(root)
    scanned = scanner.scan(checks)
    findings = list(scanned.run.findings)
    if callees := set(filter(None, map(_callee, findings))):
        records = scanner.scan(["calls"], record=callees.__contains__).records
        for number, finding in enumerate(findings):
            if _callee(finding):
                call = _call(finding, records, sources, _diff(scanned, finding))
                findings[number] = replace(finding, picture=Picture(call=call))
    return replace(scanned.run, findings=[sources.illustrate(_aliased(f)) for f in findings])


def _aliased(finding: Finding) -> Finding:
    if finding.check != "aliasing" or not (holder := _HOLDER.search(finding.message)):
        return finding
    writer, _, field = finding.subject.partition(" #")[0].partition(": ")
    alias = Alias(field, finding.rule == "shared-write", f"{writer}()", (holder[1].strip("'"),))
    return replace(finding, picture=Picture(alias=alias))


def _definitions(finding: Finding) -> list[Note]:
    is_call = finding.check == "calls"
    return [note for note in finding.notes if is_call and note.label == "defined at" and note.text]


def _callee(finding: Finding) -> str | None:
    return next((note.text.partition("(")[0] for note in _definitions(finding)), None)


def _call(finding: Finding, records: list[CallRecord], sources: Sources, diff: str | None) -> Call:
    """Calls of another function of the same name are left out."""
    defined = {(note.path, note.line) for note in _definitions(finding)}
    own = [r for r in records if any(each[:2] in defined for each in r.definitions)]
    signatures = {each[2] for r in own for each in r.definitions if each[:2] in defined}
    own.sort(
        key=lambda r: (
            (r.path, r.line) != (finding.path, finding.line),
            r.status != "failed",
            r.path != finding.path,
        )
    )
    sites = tuple(
        Site(r.path, r.line, r.status, sources.statement(r.path, r.line), _error(r))
        for r in own[:_MOST_SITES]
    )
    left_out = len(own) - len(sites)
    return Call(_callee(finding) or "", tuple(sorted(signatures)), sites, left_out, diff)


def _error(record: CallRecord) -> str:
    return raised(record) if record.status == "failed" else ""


def _diff(scanned: Scan, finding: Finding) -> str | None:
    if finding not in scanned.fixes or finding.path is None:
        return None
    from mtpcheck._internal.static.rewrite import rewrites  # libcst is slow to import

    try:
        (rewrite,) = rewrites([scanned.fixes[finding]])
    except (UsageError, OSError, SyntaxError):  # the finding stands without it
        return None
    return rewrite.diff(finding.path).decode(errors="replace")


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_LINE else f"{text[: _LONGEST_LINE - 3]}..."
