"""How a night shares its budget. Time passes only when a test says so."""

import json
from pathlib import Path

import pytest

from mtpcheck._internal.commands.budget import Budget
from mtpcheck._internal.commands.faults.definitions import load_faults
from mtpcheck._internal.commands.nightly.schedule import turns
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.results.replay import load_replay
from mtpcheck._internal.results.result_file import load_run


class Engine:
    def __init__(self, **seconds_needed):
        self.needs = seconds_needed

    def work_left(self, profile):
        return int(self.needs[profile] > 0)


def play(clock, engines, seconds):
    for engine, profile, budget in turns(engines, "nightly", Budget.of(seconds)):
        spent = min(budget.left, engine.needs[profile])
        engine.needs[profile] -= spent
        clock.now += spent
    return [[name for name, left in engine.needs.items() if not left] for engine in engines]


def test_an_engine_that_needs_more_than_its_share_goes_on_before_any_searches_deeper(clock):
    slow, fast = Engine(quick=80, ci=500, nightly=500), Engine(quick=10, ci=500, nightly=500)
    assert play(clock, [slow, fast], 100) == [["quick"], ["quick"]]
    assert clock.now == 100


def test_a_night_with_time_to_spare_ends_early(clock):
    assert play(clock, [Engine(quick=1, ci=2, nightly=3)], 100) == [["quick", "ci", "nightly"]]
    assert clock.now == 6


@pytest.fixture
def requests(clock, monkeypatch):
    """Makes each request to a worker take one second, and gives the scenarios that were sent."""
    sent, ask = [], WorkerPool._ask_once

    def timed(pool, law, command, arguments, slow):
        clock.now += 1
        sent.extend([json.dumps(arguments)] if command == "judge" else [])
        return ask(pool, law, command, arguments, slow)

    monkeypatch.setattr(WorkerPool, "_ask_once", timed)
    return sent


def test_a_small_budget_gives_every_verdict_and_says_what_it_cut(nightly, edited, clock, requests):
    root = edited(*load_faults(["logit-bias-not-swapped"])[0].edits)
    done = nightly(root, "--checks", "batch,metadata", "--budget", 2.5, "--jobs", 1, "--seed", 0)
    run = load_run(Path("reports/latest/reference/result.json"))
    assert [(c.verdict, c.reason) for c in run.checks] == [("fail", None), ("pass", None)]
    assert 130 < clock.now <= 150
    assert len(requests) == len(set(requests))
    assert run.profile != "nightly"
    for check in run.checks:
        (cut,) = [note.text for note in check.notes if note.label == "time budget"]
        assert cut in done.output
    (finding,) = run.findings
    stored = load_replay(Path("reports/latest/reference", finding.replay))
    assert stored.finding.subject == finding.subject
