"""Renders a dashboard as a short Markdown summary, for a pull request or a CI job's page.

It starts with the verdict and what is new. All text that comes from a result is put into code spans
or blocks. Backslash escapes would not be enough, because code hosts still turn escaped text into
links and mentions.
"""

import re
import shlex
from collections import Counter
from collections.abc import Sequence

from mtpcheck._internal.report.basis import basis_of, blocked_of
from mtpcheck._internal.report.dashboard import Column, Dashboard, ListedFinding
from mtpcheck._internal.report.matrix import PURPOSES, cell_remarks
from mtpcheck._internal.report.patch import (
    gap_location,
    gap_text,
    gaps_of,
    patch_tally,
    unmeasured_of,
)
from mtpcheck._internal.report.text import (
    SUSPECTS_SHOWN,
    count,
    first_line,
    location_of,
    note_lines,
    printable,
    severity_label,
    story_lines,
)
from mtpcheck._internal.results.baseline import is_known
from mtpcheck._internal.results.model import Note, Suspect

# These limits keep a summary within the size of a comment on a pull request.
_MAX_IN_FULL = 10
_MAX_ITEMS = 30
_MAX_SPAN_LENGTH = 300
_MAX_BLOCK_LENGTH = 2000


def render_markdown(dashboard: Dashboard) -> str:
    headline = dashboard.headline
    against = headline.against(_code)
    blocks = [
        f"## mtpcheck: {headline.word}{f' against {against},' if against else ''} "
        f"with {headline.tally}."
    ]
    if dashboard.has_earlier_runs:
        counts = Counter(listed.status for listed in dashboard.findings)
        tally = f"**{counts['new']:,} new**, {counts['fixed']:,} fixed, {counts['known']:,} known"
        if counts["unchecked"]:
            tally += f", {counts['unchecked']:,} not rechecked"
        blocks.append(f"Since the last run: {tally}.")
    blocks += _open_findings(dashboard)
    blocks += _section("Without a verdict", _undecided(dashboard))
    blocks += _known_findings(dashboard)
    blocks += _section("Blocked by known bugs, and so not judged in full", _blocked(dashboard))
    for column in dashboard.columns:
        blocks += _patch_coverage(column, dashboard)
    blocks += ["### Checks", _matrix(dashboard)]
    for column in dashboard.columns:
        facts = basis_of(column.run, column.shards)
        items = [f"- **{f.label[0].upper()}{f.label[1:]}:** {f.text(_code)}" for f in facts]
        blocks += _section(f"What the verdict{_on(column, dashboard)} rests on", items)
    return "\n\n".join(blocks) + "\n"


def _open_findings(dashboard: Dashboard) -> list[str]:
    """The findings that nothing excuses: the new ones, then those that earlier runs had too."""
    blocks = []
    for status, title in (("new", "New {}s"), ("found", "{}s"), ("known", "{}s of earlier runs")):
        for severity in ("error", "warning"):
            group = [
                listed
                for listed in dashboard.findings
                if listed.status == status and severity_label(listed.finding) == severity
            ]
            in_full = severity == "error" and status != "known"
            items = [_finding_item(listed, dashboard, in_full) for listed in group]
            blocks += _section(title.format(severity).capitalize(), items, _MAX_IN_FULL)
    return blocks


def _known_findings(dashboard: Dashboard) -> list[str]:
    """One line for each finding that is excused, is fixed or was not rechecked."""
    groups: dict[str, list[ListedFinding]] = {}
    for listed in dashboard.findings:
        if not listed.is_present:
            groups.setdefault(listed.status, []).append(listed)
        elif is_known(listed.finding):
            groups.setdefault(severity_label(listed.finding), []).append(listed)
    items = {name: [_finding_item(each, dashboard) for each in groups[name]] for name in groups}
    blocks = []
    for label in sorted(groups.keys() - {"fixed", "unchecked"}):
        title = f"<details><summary>{count(len(items[label]), label)}</summary>"
        blocks += [title, _truncated_list(items[label], _MAX_ITEMS), "</details>"]
    blocks += _section("Fixed", items.get("fixed", []))
    return blocks + _section("Not rechecked", items.get("unchecked", []))


def _undecided(dashboard: Dashboard) -> list[str]:
    return [
        f"- {_code(check.check)} on {_code(column.label)}"
        f"{' (allowed)' if check.check in column.run.allowed_skips else ''}: "
        f"{_code(check.reason or 'no reason')}"
        for column in dashboard.columns
        for check in column.run.undecided
    ]


def _blocked(dashboard: Dashboard) -> list[str]:
    return [
        f"- {_code(check)}{_on(column, dashboard)}: {_code(text)}"
        for column in dashboard.columns
        for check, text in blocked_of(column.run)
    ]


def _patch_coverage(column: Column, dashboard: Dashboard) -> list[str]:
    tally = patch_tally(column.run)
    if tally is None:
        return []
    items = []
    for path, gap in gaps_of(column.run):
        place = _linked(gap_location(path, gap), column.source_link(path, gap.first))
        items.append(f"- Not run: {place}{gap_text(gap, _code)}")
    for file in unmeasured_of(column.run):
        items.append(f"- Not measured: {_code(file.path)}: {_code(file.unmeasured or '')}")
    blocks = [f"### Patch coverage{_on(column, dashboard)}", f"{tally.capitalize()}."]
    return [*blocks, _truncated_list(items, _MAX_ITEMS)] if items else blocks


def _on(column: Column, dashboard: Dashboard) -> str:
    """Name the engine, if there are several."""
    return f" on {_code(column.label)}" if len(dashboard.columns) > 1 else ""


def _section(title: str, items: Sequence[str], limit: int = _MAX_ITEMS) -> list[str]:
    return [f"### {title}", _truncated_list(items, limit)] if items else []


def _truncated_list(items: Sequence[str], limit: int) -> str:
    """Join the first items, and say how many more there are."""
    lines = list(items[:limit])
    if len(items) > limit:
        lines.append(f"- and {len(items) - limit:,} more, in `index.html`")
    return "\n".join(lines)


def _matrix(dashboard: Dashboard) -> str:
    """A table with the verdict of each check on each engine."""
    as_row = [dashboard.is_shown_as_row(column) for column in dashboard.columns]
    engines = [index for index, is_row in enumerate(as_row) if not is_row]
    header = ["Check", *(_code(dashboard.columns[index].label) for index in engines), "Looks for"]
    cells = [
        (name, [_verdict_cell(dashboard, index, name) for index in engines])
        for name in dashboard.checks
    ]
    for index, column in enumerate(dashboard.columns):
        if as_row[index]:
            name = column.run.checks[0].check
            cells.append((name, [_verdict_cell(dashboard, index, name), *[""] * len(engines[1:])]))
    rows = [header, ["---"] * len(header)]
    rows += [[_code(name), *verdicts, PURPOSES.get(name, "")] for name, verdicts in cells]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows
    )


def _verdict_cell(dashboard: Dashboard, column: int, name: str) -> str:
    run = dashboard.columns[column].run
    check = next((check for check in run.checks if check.check == name), None)
    if check is None:
        return "not selected" if name in run.not_selected else "not run"
    remarks = cell_remarks(dashboard, column, name)
    return {
        "pass": ", ".join(["✅ pass", *remarks]),
        "fail": f"❌ **{', '.join(remarks) or 'fail'}**",
        "inconclusive": "⚠️ **inconclusive**",
        "not-run": "⚠️ **not run**",
    }["fail" if any(finding.check == name for finding in run.errors) else check.verdict]


def _finding_item(listed: ListedFinding, dashboard: Dashboard, in_full: bool = False) -> str:
    finding, column = listed.finding, dashboard.columns[listed.column]
    label = f"{severity_label(finding)} " if listed.is_present else ""
    head = f"- {label}{_code(f'{finding.check}/{finding.rule}')}"
    if any(note.label == "confirmed" for note in finding.notes):
        head += ", confirmed by a run,"
    if finding.path:
        link = column.source_link(finding.path, finding.line) if listed.is_present else None
        head += f" at {_linked(location_of(finding), link)}"
    elif finding.subject:
        head += f" on {_code(finding.subject)}"
    if len(dashboard.columns) > 1:
        head += f" in {_code(column.label)}"
    message = first_line(finding)
    if message.strip():
        head += f"\\\n  {_code(message)}" if in_full else f": {_code(message)}"
    if listed.doubt:
        return f"{head} Reason: {_code(listed.doubt)}"
    if not in_full:
        return head
    replay = finding.replay and shlex.join(["mtpcheck", "replay", finding.replay])
    # Each step gets a line, because a code block does not wrap.
    steps = [f"{number}. {step}" for number, step in enumerate(finding.steps, 1)]
    details = [*finding.message.split("\n")[1:], *story_lines(finding), *steps]
    details += note_lines(finding.notes)
    if replay:
        details += note_lines([Note("replay", replay)])
    block = [_code_block(details)] if details else []
    return "\n".join([head, *block, *_suspect_items(finding.suspects, column)])


def _suspect_items(suspects: Sequence[Suspect], column: Column) -> list[str]:
    items = []
    for number, suspect in enumerate(suspects[:SUSPECTS_SHOWN], 1):
        place = _linked(location_of(suspect), column.source_link(suspect.path, suspect.line))
        function = f" in {_code(suspect.function)}" if suspect.function else ""
        items.append(f"  - Suspect {number}: {place}{function}. {_code(suspect.why)}")
    return items


def _linked(text: str, link: str | None) -> str:
    return f"[{_code(text)}]({link})" if link else _code(text)


def _code(text: str) -> str:
    """Put text on one line into a code span."""
    text = _shortened(" ".join(printable(text).split()), _MAX_SPAN_LENGTH)
    fence = _fence(text, 1)
    padding = " " if len(fence) > 1 or not text else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def _code_block(lines: Sequence[str]) -> str:
    """Put lines into a code block inside a list item. The last line is kept if some are cut."""
    *first, last = lines
    parts = [_shortened("\n".join(first), _MAX_BLOCK_LENGTH)] if first else []
    text = printable("\n".join([*parts, _shortened(last, _MAX_BLOCK_LENGTH // 2)]))
    fence = _fence(text, 3)
    return "\n".join(f"  {line}" for line in (fence, *text.split("\n"), fence))


def _fence(text: str, shortest: int) -> str:
    """More backticks than any run of them in the text."""
    return "`" * max(shortest, 1 + max(map(len, re.findall("`+", text)), default=0))


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 3]}..."
