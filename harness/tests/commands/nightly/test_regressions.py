"""When a night's acceptance or speed counts as a drop."""

import math
from dataclasses import replace
from random import Random

import pytest

from mtpcheck._internal.commands.nightly.regressions import with_regression_checks
from mtpcheck._internal.results.history import Night
from mtpcheck._internal.results.model import CheckResult, EngineInfo, Measurement, Run

#: The share of each request's drafts that are accepted on a normal night.
SHARES = (0.61, 0.67, 0.71, 0.65, 0.69, 0.59, 0.79, 0.73, 0.76, 0.81, 0.71, 0.71)


def run_with(shares=SHARES, seconds=1.0, plain=2.0, device="cpu"):
    measured = Measurement("work", (), (), 576, (seconds,) * 3, (plain,) * 3, tuple(shares))
    engine = EngineInfo("reference", "root", device=device)
    return Run([CheckResult("decoding", "pass")], engine=engine, measurements=[measured])


def history_of(*runs):
    """One night for each run, judged against the nights before it, as the job would store it."""
    stored = []
    for run in runs:
        stored.append(Night("2026-01-01", [with_regression_checks(run, stored, "box")], "box"))
    return stored


def drops(run, earlier, machine="box"):
    """The names of the metrics that are reported to have dropped."""
    return [
        f.subject.partition(":")[0] for f in with_regression_checks(run, earlier, machine).errors
    ]


def lowered_by(amount):
    return [share - amount for share in SHARES]


def test_a_first_night_has_no_verdict_and_does_not_fail():
    run = with_regression_checks(run_with(), [], "box")
    assert [check.verdict for check in run.checks] == ["pass", "inconclusive", "inconclusive"]
    assert run.exit_status() == 0


def test_a_night_that_measured_nothing_does_not_pass():
    run = with_regression_checks(
        replace(run_with(), measurements=[]), history_of(run_with()), "box"
    )
    assert run.exit_status() == 3


@pytest.mark.parametrize(
    ("tonight", "expected"),
    [
        (run_with(), []),
        (run_with(lowered_by(0.05)), ["accepted drafts"]),
        (run_with(lowered_by(0.01)), []),  # significant, but too small to matter
        (run_with((0.1, *SHARES[1:])), []),  # large, but in only one request
        (run_with(lowered_by(-0.1), seconds=0.5), []),
        (run_with(seconds=1.5), ["tokens a second", "speed-up"]),
        (run_with(seconds=1.5, plain=3.0), ["tokens a second"]),
        (run_with(seconds=1.08), []),
        (
            run_with(lowered_by(0.3), seconds=9.0, device="cuda"),
            [],
        ),  # another device has its own norm
    ],
)
def test_what_counts_as_a_drop(tonight, expected):
    assert drops(tonight, history_of(*[run_with()] * 6)) == expected


def test_acceptance_is_compared_across_machines_but_speed_is_not():
    tonight = run_with(lowered_by(0.1), seconds=5.0)
    assert drops(tonight, history_of(*[run_with()] * 6), "slower box") == ["accepted drafts"]


def test_a_drop_that_persists_does_not_become_the_norm():
    low = run_with(lowered_by(0.1))
    assert drops(low, history_of(run_with(), *[low] * 9)) == ["accepted drafts"]


def test_new_norm_accepts_a_drop():
    low = run_with(lowered_by(0.1))
    earlier = history_of(run_with(), *[low] * 9)
    assert drops(low, [*earlier, Night("2026-02-01", [low], "box", new_norm=True)]) == []


def test_noise_seldom_raises_an_alarm_and_a_real_drop_does():
    """Nights differ by 5% in speed, and each request by 5 points in acceptance."""
    random = Random(0)

    def noisy(fall=0.0, slower=1.0):
        seconds = math.exp(random.gauss(0, 0.05))
        shares = [share + random.gauss(-fall, 0.05) for share in SHARES]
        return run_with(shares, seconds * slower, 2 * seconds * slower)

    false_alarms, true_alarms = [], []
    for _ in range(400):
        earlier = [Night("2026-01-01", [noisy()], "box") for _ in range(10)]
        false_alarms += drops(noisy(), earlier)
        true_alarms += drops(noisy(fall=0.08, slower=1.5), earlier)
    assert false_alarms.count("accepted drafts") <= 10
    assert false_alarms.count("tokens a second") <= 2
    assert true_alarms.count("accepted drafts") >= 380
    assert true_alarms.count("tokens a second") >= 380
