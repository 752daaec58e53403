"""Converts a dashboard to the JSON data from which the scripts in `page/` draw the HTML report."""

import math
from dataclasses import is_dataclass
from typing import Any

from mtpcheck._internal.report.basis import basis_of, blocked_of
from mtpcheck._internal.report.dashboard import Column, Dashboard, ListedFinding
from mtpcheck._internal.report.finding_ids import FindingIds
from mtpcheck._internal.report.matrix import PURPOSES, cell_remarks
from mtpcheck._internal.report.patch import patch_tally
from mtpcheck._internal.report.replay_target import replay_target
from mtpcheck._internal.report.steps import COLUMNS, cells_of, events_of
from mtpcheck._internal.report.text import printable, severity_label
from mtpcheck._internal.results.baseline import is_known
from mtpcheck._internal.results.changes import Changes, finding_key, own_severity
from mtpcheck._internal.results.confirmed import merge_confirmed
from mtpcheck._internal.results.model import Run
from mtpcheck._internal.results.step_trace import StepTrace


def page_data(dashboard: Dashboard) -> Any:
    ids = FindingIds(dashboard)
    findings = [
        {**_finding_data(listed), "id": ids.next_id(listed), "old_id": ids.old_id(listed)}
        for listed in dashboard.findings
    ]
    engines = [
        {
            **_engine_data(column),
            "is_row": dashboard.is_shown_as_row(column),
            "remarks": [cell_remarks(dashboard, index, check.check) for check in column.run.checks],
        }
        for index, column in enumerate(dashboard.columns)
    ]
    headline = dashboard.headline
    return _to_json(
        {
            "status": dashboard.status,
            "headline": str(headline),
            "word": headline.word,
            "tally": headline.tally,
            "against": headline.against(),
            "compared": dashboard.has_earlier_runs or bool(headline.gates),
            "checks": dashboard.checks,
            "purposes": PURPOSES,
            "step_columns": COLUMNS,
            "engines": engines,
            "findings": findings,
        }
    )


def _engine_data(column: Column) -> dict[str, Any]:
    run, nights = column.run, [*column.earlier, column.run]
    tally = patch_tally(run)
    return {
        "label": column.label,
        "info": run.engine,
        "source": column.source_url,
        "replay_target": replay_target(run.engine),
        "checks": run.checks,
        "allowed": run.allowed_skips,
        "not_selected": run.not_selected,
        "basis": [(fact.label, fact.text()) for fact in basis_of(run, column.shards)],
        "blocked": blocked_of(run),
        "patch": {"tally": tally, "files": run.gate.patch} if run.gate and tally else None,
        "unreached": run.unreached,
        "faults": run.faults,
        "stats": run.stats,
        "shards": [
            {
                "checks": [check.check for check in shard.checks],
                "seed": shard.seed,
                "profile": shard.profile,
                "started": shard.started,
                "interrupted": shard.interrupted,
            }
            for shard in column.shards
        ],
        "nights": [
            _night_data(night, changes)
            for night, changes in zip(nights, column.changes, strict=True)
        ],
    }


def _night_data(run: Run, changes: Changes) -> dict[str, Any]:
    """One point of the trend charts."""
    bugs = merge_confirmed(run)
    bug_keys = {finding_key(finding) for finding in bugs.findings}
    return {
        "started": run.started,
        "commit": run.engine.commit if run.engine else None,
        "verdicts": [(check.check, check.verdict) for check in run.checks],
        "errors": len(bugs.errors),
        "warnings": sum(severity_label(finding) == "warning" for finding in bugs.findings),
        "known": sum(map(is_known, bugs.findings)),
        "new": sum(finding_key(finding) in bug_keys for finding in changes.new),
        "fixed": len(merge_confirmed(Run(findings=changes.fixed)).findings),
        "measurements": run.measurements,
    }


def _finding_data(listed: ListedFinding) -> dict[str, Any]:
    return {
        **vars(listed.finding),
        "known": is_known(listed.finding),
        "own_severity": own_severity(listed.finding),
        "label": severity_label(listed.finding),
        "doubt": listed.doubt,
        "engine": listed.column,
        "status": listed.status,
        "since": listed.first_seen,
        "checks": listed.checks,
        "replay": listed.finding.replay if listed.is_present else None,
        "trace": _trace_data(listed.finding.trace) if listed.finding.trace else None,
    }


def _trace_data(trace: StepTrace) -> dict[str, Any]:
    steps = [
        {"number": step.number, "events": events_of(step), "rows": [*map(cells_of, step.requests)]}
        for step in trace.steps
    ]
    return {"steps": steps, "wrong_step": trace.wrong_step}


def _to_json(value: Any) -> Any:
    """Convert to values that JSON can hold and a browser can show. None values are left out."""
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, list | tuple):
        return [_to_json(item) for item in value]
    if isinstance(value, dict):
        return {printable(key): _to_json(item) for key, item in value.items() if item is not None}
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return _to_json(vars(value)) if is_dataclass(value) else value
