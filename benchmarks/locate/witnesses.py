"""Finds the smallest scenario that shows a planted bug, and keeps it in witnesses.jsonl."""

import json
from dataclasses import asdict, replace
from pathlib import Path

from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.scenarios.protocols import SCENARIO_TYPES
from mtpcheck._internal.search.judge import Judge
from mtpcheck._internal.search.search import Search, StopSearch
from mtpcheck._internal.search.witnesses import key_of

FILE = Path(__file__).with_suffix(".jsonl")


def stored():
    rows = map(json.loads, FILE.read_text().splitlines() if FILE.exists() else ())
    return {row["case"]: row for row in rows}


def witness_of(case, law, unchanged):
    """Return the case's finding and its scenario, or two Nones if the law misses the bug.

    `unchanged` is a pool of the engine without the bug, or None if that engine has no findings.
    """

    def play(scenario):
        judgement = law.play(scenario)
        errors = [finding for finding in judgement.findings if finding.severity == "error"]
        if errors and unchanged:
            old = set(map(key_of, Judge(unchanged, case.law).judge(scenario).findings))
            errors = [finding for finding in errors if key_of(finding) not in old]
        return replace(judgement, findings=errors)

    if case.name not in stored():
        _store(case, _first_witness(law, play))
    row = stored()[case.name]
    if row["scenario"] is None:
        return None, None
    scenario = from_json(SCENARIO_TYPES[case.law], row["scenario"])
    findings = [f for f in law.play(scenario).findings if f.rule == row["key"][0]]
    # A harmless edit may have renamed something in the subject.
    return min(findings, key=lambda finding: key_of(finding).subject != row["key"][1]), scenario


def _first_witness(law, play):
    def stop_at_the_first(search):
        if search.witnesses and search.stage != "shrinking":
            raise StopSearch

    search = Search(play, stop_at_the_first)
    try:
        law.play_plan(search, law.set_up())
    except StopSearch as stop:
        if not search.witnesses:
            raise RuntimeError(f"the law did not run: {stop}") from None
        search.shrink_witnesses()
    return next(iter(search.witnesses), None)


def _store(case, witness):
    row = {"case": case.name, "key": None, "scenario": None}
    if witness:
        row |= {"key": key_of(witness.finding), "scenario": asdict(witness.scenario)}
    with FILE.open("a") as file:
        print(json.dumps(row, separators=(",", ":")), file=file)
