"""A board as a short Markdown text, for a pull request or a job's summary.

All text from a result goes into code spans. Escapes would not do: a code host still makes links
and mentions of escaped text.
"""

import re
from collections import Counter

from mtpcheck._internal.report.board import Board, Column, Entry
from mtpcheck._internal.report.text import count, place, printable

_MOST_LISTED = 10
_LONGEST = 200
_SECTIONS = {
    "new": "New",
    "found": "Findings",
    "fixed": "Fixed",
    "unchecked": "Not rechecked",
    "known": "Known",
}


def render_markdown(board: Board) -> str:
    blocks = [f"## mtpcheck: {board.headline.replace(':', ' with', 1)}"]
    if board.compared:
        counts = Counter(entry.status for entry in board.entries)
        words = f"**{counts['new']:,} new**, {counts['fixed']:,} fixed, {counts['known']:,} known"
        words += f", {counts['unchecked']:,} not rechecked" * bool(counts["unchecked"])
        blocks.append(f"Since the last run: {words}.")
    blocks.append(_matrix(board))
    reasons = [
        f"- {_code(check.check)} on {_code(column.label)}: {_code(check.reason or 'no reason')}"
        for column in board.columns
        for check in column.run.undecided
    ]
    blocks += _section("Without a verdict", reasons, len(reasons))
    for status, title in _SECTIONS.items():
        entries = [entry for entry in board.entries if entry.status == status]
        listed = _section(title, [_item(e, board) for e in entries[:_MOST_LISTED]], len(entries))
        if listed and status == "known":
            listed = [
                f"<details><summary>{len(entries):,} known</summary>",
                listed[1],
                "</details>",
            ]
        blocks += listed
    return "\n\n".join(blocks) + "\n"


def _section(title: str, items: list[str], total: int) -> list[str]:
    more = [f"- and {total - _MOST_LISTED:,} more, in `index.html`"] * (total > _MOST_LISTED)
    return [f"### {title}", "\n".join(items[:_MOST_LISTED] + more)] if items else []


def _matrix(board: Board) -> str:
    columns = [column for column in board.columns if not board.is_row(column)]
    rows = [["Check", *(_code(column.label) for column in columns)]]
    rows.append(["---"] * len(rows[0]))
    rows += [[_code(name), *(_cell(c, name) for c in columns)] for name in board.checks]
    for column in filter(board.is_row, board.columns):
        name = column.run.checks[0].check
        rows.append([_code(name), _cell(column, name), *[""] * (len(columns) - 1)])
    return "\n".join("| " + " | ".join(c.replace("|", r"\|") for c in row) + " |" for row in rows)


def _cell(column: Column, name: str) -> str:
    check = next((check for check in column.run.checks if check.check == name), None)
    if check is None:
        return "not run"
    errors = sum(finding.check == name for finding in column.run.errors)
    return {
        "pass": "✅ pass",
        "fail": f"❌ **{count(errors, 'error') if errors else 'fail'}**",
        "inconclusive": "⚠️ **inconclusive**",
        "not-run": "⚠️ **not run**",
    }[check.verdict]


def _item(entry: Entry, board: Board) -> str:
    finding, column = entry.finding, board.columns[entry.column]
    head = f"- {finding.severity} {_code(f'{finding.check}/{finding.rule}')}"
    head += ", confirmed by a run," * any(note.label == "confirmed" for note in finding.notes)
    if finding.path:
        link = column.link(finding) if entry.is_present else None
        head += f" at [{_code(place(finding))}]({link})" if link else f" at {_code(place(finding))}"
    elif finding.subject:
        head += f" on {_code(finding.subject)}"
    if len(board.columns) > 1:
        head += f" in {_code(column.label)}"
    message = finding.message.partition("\n")[0]
    return f"{head}\\\n  {_code(message)}" if message.strip() else head


def _code(text: str) -> str:
    text = " ".join(printable(text).split())
    text = text if len(text) <= _LONGEST else f"{text[: _LONGEST - 3]}..."
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    gap = " " * (len(fence) > 1 or not text)
    return f"{fence}{gap}{text}{gap}{fence}"
