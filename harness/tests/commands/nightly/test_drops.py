"""When a night's acceptance or speed counts as a drop."""

import math
from dataclasses import replace
from random import Random

import pytest

from mtpcheck._internal.commands.nightly.drops import with_drops
from mtpcheck._internal.commands.nightly.statistics import t_tail
from mtpcheck._internal.results.history import Night
from mtpcheck._internal.results.model import CheckResult, EngineInfo, Measurement, Run

SHARES = (0.61, 0.67, 0.71, 0.65, 0.69, 0.59, 0.79, 0.73, 0.76, 0.81, 0.71, 0.71)


def run_with(shares=SHARES, seconds=1.0, plain=2.0, device="cpu"):
    measured = Measurement("work", (), (), 576, (seconds,) * 3, (plain,) * 3, tuple(shares))
    engine = EngineInfo("reference", "root", device=device)
    return Run([CheckResult("decoding", "pass")], engine=engine, measurements=[measured])


def nights(*runs):
    """Each as the job would have stored it."""
    stored = []
    for run in runs:
        stored.append(Night("2026-01-01", [with_drops(run, stored, "box")], "box"))
    return stored


def drops(run, earlier, machine="box"):
    return [f.subject.partition(":")[0] for f in with_drops(run, earlier, machine).errors]


def lower(by):
    return [share - by for share in SHARES]


@pytest.mark.parametrize(
    ("t", "freedom", "tail"),
    [
        (31.821, 1, 0.01),
        (22.327, 2, 0.001),
        (2.353, 3, 0.05),
        (2.718, 11, 0.01),
        (3.385, 30, 0.001),
    ],
)
def test_the_t_distribution_has_its_tabled_values(t, freedom, tail):
    assert t_tail(t, freedom) == pytest.approx(tail, rel=2e-3)
    assert t_tail(-t, freedom) == pytest.approx(1 - tail, rel=1e-3)


def test_a_first_night_has_no_verdict_and_does_not_fail():
    run = with_drops(run_with(), [], "box")
    assert [check.verdict for check in run.checks] == ["pass", "inconclusive", "inconclusive"]
    assert run.exit_status() == 0


def test_a_night_that_measured_nothing_is_no_pass():
    run = with_drops(replace(run_with(), measurements=[]), nights(run_with()), "box")
    assert run.exit_status() == 3


@pytest.mark.parametrize(
    ("tonight", "expected"),
    [
        (run_with(), []),
        (run_with(lower(0.05)), ["accepted drafts"]),
        (run_with(lower(0.01)), []),  # certain, and too small to matter
        (run_with((0.1, *SHARES[1:])), []),  # large, and in one request
        (run_with(lower(-0.1), seconds=0.5), []),
        (run_with(seconds=1.5), ["tokens a second", "speed-up"]),
        (run_with(seconds=1.5, plain=3.0), ["tokens a second"]),
        (run_with(seconds=1.08), []),
        (run_with(lower(0.3), seconds=9.0, device="cuda"), []),  # another series
    ],
)
def test_what_counts_as_a_drop(tonight, expected):
    assert drops(tonight, nights(*[run_with()] * 6)) == expected


def test_another_machine_keeps_the_norm_of_acceptance_and_not_that_of_speed():
    tonight = run_with(lower(0.1), seconds=5.0)
    assert drops(tonight, nights(*[run_with()] * 6), "slower box") == ["accepted drafts"]


def test_a_drop_becomes_the_norm_only_when_it_is_accepted():
    low = run_with(lower(0.1))
    earlier = nights(run_with(), *[low] * 9)
    assert drops(low, earlier) == ["accepted drafts"]
    assert drops(low, [*earlier, Night("2026-02-01", [low], "box", new_norm=True)]) == []


def test_noise_seldom_raises_an_alarm_and_a_real_drop_does():
    """Nights differ by 5% in speed, and each request by 5 points in acceptance."""
    random = Random(0)

    def noisy(fall=0.0, slower=1.0):
        seconds = math.exp(random.gauss(0, 0.05))
        shares = [share + random.gauss(-fall, 0.05) for share in SHARES]
        return run_with(shares, seconds * slower, 2 * seconds * slower)

    false, true = [], []
    for _ in range(400):
        earlier = [Night("2026-01-01", [noisy()], "box") for _ in range(10)]
        false += drops(noisy(), earlier)
        true += drops(noisy(fall=0.08, slower=1.5), earlier)
    assert false.count("accepted drafts") <= 10
    assert false.count("tokens a second") <= 2
    assert min(true.count("accepted drafts"), true.count("tokens a second")) >= 380
