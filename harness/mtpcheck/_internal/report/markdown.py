"""Renders a dashboard as a short Markdown summary, for a pull request or a CI job's page.

All text that comes from a result is put into code spans. Backslash escapes would not be enough,
because code hosts still turn escaped text into links and mentions.
"""

import re
from collections import Counter

from mtpcheck._internal.report.dashboard import Column, Dashboard, ListedFinding
from mtpcheck._internal.report.text import count, location_of, printable

_MAX_ITEMS = 10
_MAX_SPAN_LENGTH = 200
_SECTION_TITLES = {
    "new": "New",
    "found": "Findings",
    "fixed": "Fixed",
    "unchecked": "Not rechecked",
    "known": "Known",
}


def render_markdown(dashboard: Dashboard) -> str:
    blocks = [f"## mtpcheck: {dashboard.headline.replace(':', ' with', 1)}"]
    if dashboard.has_earlier_runs:
        counts = Counter(listed.status for listed in dashboard.findings)
        tally = f"**{counts['new']:,} new**, {counts['fixed']:,} fixed, {counts['known']:,} known"
        if counts["unchecked"]:
            tally += f", {counts['unchecked']:,} not rechecked"
        blocks.append(f"Since the last run: {tally}.")
    blocks.append(_matrix(dashboard))
    reasons = [
        f"- {_code(check.check)} on {_code(column.label)}: {_code(check.reason or 'no reason')}"
        for column in dashboard.columns
        for check in column.run.undecided
    ]
    if reasons:
        blocks += ["### Without a verdict", _truncated_list(reasons, len(reasons))]
    for status, title in _SECTION_TITLES.items():
        findings = [listed for listed in dashboard.findings if listed.status == status]
        if not findings:
            continue
        items = [_list_item(listed, dashboard) for listed in findings[:_MAX_ITEMS]]
        body = _truncated_list(items, len(findings))
        if status == "known":
            blocks += [f"<details><summary>{len(findings):,} known</summary>", body, "</details>"]
        else:
            blocks += [f"### {title}", body]
    return "\n\n".join(blocks) + "\n"


def _truncated_list(items: list[str], total: int) -> str:
    """Join the first items of a list of `total`, and say how many more there are."""
    lines = items[:_MAX_ITEMS]
    if total > _MAX_ITEMS:
        lines.append(f"- and {total - _MAX_ITEMS:,} more, in `index.html`")
    return "\n".join(lines)


def _matrix(dashboard: Dashboard) -> str:
    """A table with the verdict of each check on each engine."""
    columns = [column for column in dashboard.columns if not dashboard.is_shown_as_row(column)]
    header = ["Check", *(_code(column.label) for column in columns)]
    rows = [header, ["---"] * len(header)]
    for name in dashboard.checks:
        rows.append([_code(name), *(_verdict_cell(column, name) for column in columns)])
    for column in filter(dashboard.is_shown_as_row, dashboard.columns):
        name = column.run.checks[0].check
        rows.append([_code(name), _verdict_cell(column, name), *[""] * (len(columns) - 1)])
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows
    )


def _verdict_cell(column: Column, name: str) -> str:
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


def _list_item(listed: ListedFinding, dashboard: Dashboard) -> str:
    finding, column = listed.finding, dashboard.columns[listed.column]
    head = f"- {finding.severity} {_code(f'{finding.check}/{finding.rule}')}"
    if any(note.label == "confirmed" for note in finding.notes):
        head += ", confirmed by a run,"
    if finding.path:
        link = column.source_link(finding) if listed.is_present else None
        head += (
            f" at [{_code(location_of(finding))}]({link})"
            if link
            else f" at {_code(location_of(finding))}"
        )
    elif finding.subject:
        head += f" on {_code(finding.subject)}"
    if len(dashboard.columns) > 1:
        head += f" in {_code(column.label)}"
    message = finding.message.partition("\n")[0]
    return f"{head}\\\n  {_code(message)}" if message.strip() else head


def _code(text: str) -> str:
    """Put text on one line into a code span, with more backticks around it than any inside it."""
    text = " ".join(printable(text).split())
    if len(text) > _MAX_SPAN_LENGTH:
        text = f"{text[: _MAX_SPAN_LENGTH - 3]}..."
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if len(fence) > 1 or not text else ""
    return f"{fence}{padding}{text}{padding}{fence}"
