"""`mtpcheck run --scenario`, alone and behind a gate."""

import json
from itertools import count
from types import SimpleNamespace

import pytest

from mtpcheck._internal.cli.main import main
from mtpcheck._internal.results.result_file import load_run
from mtpcheck_testkit.git_history import Repo
from mtpcheck_testkit.toy_engine import CRASHES_WITH_THREE_DRAFTS, SKIPS_AFTER_100_TOKENS

SHORT = {"requests": [{"prompt": "Hello"}]}
LONG = {"requests": [{"prompt": "Hello", "max_tokens": 140}]}
THREE_DRAFTS = {"settings": {"drafts": 3}, **SHORT}
CHUNKED = {"settings": {"chunk": 2}, **SHORT}


@pytest.fixture
def run(tmp_path, capsys):
    """Runs the command in this process, and gives its status, output and result."""
    numbers = count()

    def call(*args):
        out = tmp_path / f"out-{next(numbers)}"
        status = main(["run", *map(str, args), "--out", str(out), "--jobs", "1"])
        result = load_run(out / "result.json") if (out / "result.json").exists() else None
        return SimpleNamespace(
            status=status, text="".join(capsys.readouterr()), run=result, out=out
        )

    return call


def outcomes(done):
    notes = (note for check in done.run.checks for note in check.notes)
    return {note.path.rpartition("/")[2]: note.text for note in notes if note.label == "scenario"}


def test_files_of_every_law_pass_on_the_reference(run, scenario_file):
    requests = [{"prompt": "The quick brown fox", "max_tokens": 100}, {"prompt": [4, 5]}]
    scenario_file({"settings": {"prefix_cache": True}, "requests": requests}, "long.json")
    scenario_file({"ops": [{"kind": "add", "request": "A"}, {"kind": "condense"}]}, "batch.json")
    step = {"groups": ["full"], "drafter": 0, "requests": [{"context": 3, "query": 2}]}
    scenario_file(step, "metadata.json")
    folder = scenario_file("rounds = 2\n[[params]]\ntemperature = 1", "sampling.toml").parent
    done = run("--scenario", folder)
    assert done.status == 0, done.text
    assert [(c.check, c.verdict, c.cases) for c in done.run.checks] == [
        (law, "pass", 1) for law in ("batch", "metadata", "decoding", "sampling")
    ]
    assert outcomes(done)["long.json"] == "passed; prefix_cache never took effect"
    assert "132 of 132" in done.text
    assert done.run.profile == "scenarios"


def test_a_failing_file_is_named_shrunk_and_replayed(run, toy, scenario_file, capsys):
    scenario_file(SHORT, "short.json")
    done = run(toy(SKIPS_AFTER_100_TOKENS), "--scenario", scenario_file(LONG, "long.json").parent)
    (finding,) = done.run.errors
    assert done.status == 1
    assert outcomes(done) == {"long.json": "failed", "short.json": "passed"}
    assert [n.path for n in finding.notes if n.label == "scenario"] == ["scenarios/long.json"]
    replay = done.out / finding.replay
    assert 100 < json.loads(replay.read_text())["scenario"]["requests"][0]["max_tokens"] < 140
    assert main(["replay", str(replay)]) == 1
    assert run(toy(), "--scenario", replay).status == 0


def test_a_file_that_the_engine_cannot_play_is_no_pass(run, toy, scenario_file):
    alone = run(toy(), "--scenario", scenario_file(CHUNKED, "chunked.json"))
    assert (alone.status, alone.run.checks[0].verdict) == (3, "not-run")
    assert "chunked.json was not played: settings.chunk is out of reach" in alone.text
    beside = run(toy(), "--scenario", scenario_file(SHORT).parent)
    assert (beside.status, beside.run.checks[0].verdict) == (3, "inconclusive")
    assert outcomes(beside)["case.json"] == "passed"
    other_law = run(toy(), "--scenario", scenario_file({"params": [{}]}, "sampling.json"))
    assert (other_law.status, other_law.run.checks[0].verdict) == (3, "not-run")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ({"request": []}, (), "case.json: request is not a known key. Did you mean requests?"),
        ({"requests": [{"prompt": [32]}]}, (), "case.json: requests[0].prompt has the token 32"),
        (SHORT, ("--checks", "calls"), "but the scenario files are for decoding"),
        (SHORT, ("--checks", "decoding,batch"), "but the scenario files are for decoding"),
    ],
)
def test_bad_input_exits_with_2(run, toy, scenario_file, content, options, message):
    done = run(toy(), "--scenario", scenario_file(content), *options)
    assert done.status == 2
    assert message in done.text


def test_since_excuses_only_what_the_revision_has_too(run, toy, scenario_file):
    Repo(checkout := toy(SKIPS_AFTER_100_TOKENS)).commit()
    options = ("--since", "HEAD", "--scenario")
    known = run(checkout, *options, scenario_file(LONG))
    assert (known.status, [f.known for f in known.run.findings]) == (0, [True])
    assert outcomes(known) == {"case.json": "shows only known bugs"}
    toy(SKIPS_AFTER_100_TOKENS, CRASHES_WITH_THREE_DRAFTS)
    worse = run(checkout, *options, scenario_file(THREE_DRAFTS, "three.json").parent)
    assert (worse.status, [f.rule for f in worse.run.errors]) == (1, ["crash"])


def test_a_baseline_gains_the_bugs_of_a_file_and_keeps_the_others(
    run, toy, scenario_file, tmp_path
):
    checkout, baseline = toy(SKIPS_AFTER_100_TOKENS, CRASHES_WITH_THREE_DRAFTS), tmp_path / "known"
    other = (
        checkout,
        "--scenario",
        scenario_file(THREE_DRAFTS, "three.json"),
        "--baseline",
        baseline,
    )
    files = (checkout, "--scenario", scenario_file(LONG), "--baseline", baseline)
    run(*other, "--update-baseline")
    before = json.loads(baseline.read_text())
    assert run(*files).status == 1
    assert run(*files, "--update-baseline").status == 0
    after = json.loads(baseline.read_text())
    assert [entry["rule"] for entry in before["known"]] == ["crash"]
    assert sorted(entry["rule"] for entry in after["known"]) == ["crash", "wrong-token"]
    assert before["laws"][0]["outcomes"].items() < after["laws"][0]["outcomes"].items()
    assert run(checkout, "--scenario", tmp_path / "scenarios", "--baseline", baseline).status == 0
