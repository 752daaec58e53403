"""`mtpcheck run` with `--since` and with a baseline, on the reference engine."""

import json
import re
from types import SimpleNamespace

import pytest

from mtpcheck._internal.commands.faults.definitions import Edit
from mtpcheck._internal.results.model import BLOCKED

pytestmark = pytest.mark.xdist_group("gate")

KNOWN = ("last-draft-never-accepted", "draft-logits-call-lacks-argument")
QUICK = ("--checks", "calls,decoding", "--profile", "quick")


@pytest.fixture(scope="module")
def checkout(checkout_with):
    return checkout_with(*KNOWN)


@pytest.fixture(scope="module", params=["since", "baseline"])
def gate(request, checkout, checked, tmp_path_factory):
    """Gives a function that gates the engine with some faults, against the one with KNOWN."""
    options = ("--since", "HEAD")
    if request.param == "baseline":
        options = ("--baseline", tmp_path_factory.mktemp("baseline") / "known.json")
        written = checked(
            "run", checkout.with_faults(*KNOWN).path, *QUICK, *options, "--update-baseline"
        )
        assert written.returncode == 0, written.stdout
    return lambda *faults: checked("run", checkout.with_faults(*faults).path, *QUICK, *options)


@pytest.fixture(scope="module")
def unchanged(gate):
    return gate(*KNOWN)


def test_known_errors_alone_are_green(unchanged):
    assert (unchanged.returncode, unchanged.verdicts) == (0, {"calls": "pass", "decoding": "pass"})
    assert {f.rule for f in unchanged.run.findings} >= {"crash", "missing-argument"}
    assert {(f.known, f.severity, f.own_severity) for f in unchanged.run.findings} == {
        (True, "warning", "error")
    }
    assert unchanged.run.gate.fixed + unchanged.run.gate.not_rechecked == ()


def test_what_a_known_crash_blocks_is_named(unchanged):
    blocked = [note.text for note in unchanged.run.checks[1].notes if note.label == BLOCKED]
    assert any(text.startswith("draft_logprobs=1") for text in blocked)


def test_one_verdict_is_printed_for_each_check(unchanged):
    lines = (unchanged.stderr + unchanged.stdout).splitlines()
    assert not [
        line for line in lines if line.split()[:2] in (["fail", "decoding"], ["decoding", "fail"])
    ]
    assert [line for line in lines if {"pass", "decoding"} == set(line.split()[:2])]


def test_a_known_bug_does_not_hide_one_with_the_same_features(gate):
    done = gate(*KNOWN, "always-first-mtp-layer")
    assert done.returncode == 1
    assert {finding.rule for finding in done.run.errors} == {"wrong-draft"}
    assert not done.run.gate.fixed


def test_a_fix_is_green_and_is_called_fixed(gate):
    done = gate(KNOWN[0])
    assert done.returncode == 0, done.stdout
    assert {finding.rule for finding in done.run.gate.fixed} == {"crash", "missing-argument"}


@pytest.fixture(scope="module")
def rare_bug(checkout, checked):
    """An untracked file with a bug that needs seven drafts, and a branch that cannot run."""
    edit = Edit(
        "models/_mtp.py",
        "return step % len(self.layers)",
        "from mtpref._extra import check\n\n        check(step)\n"
        "        return step % len(self.layers)",
    )
    checkout.with_faults(*KNOWN, edits=[edit])
    lines = ["def check(step):", "    if step == 6:", "        raise KeyError(step)"]
    lines += ["    if step < 0:", "        print(step)"]
    (checkout.path / "mtpref/_extra.py").write_text("\n".join(lines) + "\n")
    before = checkout.snapshot()
    with pytest.MonkeyPatch.context() as environment:
        environment.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        done = checked("run", checkout.path, "--checks=decoding", "--profile=quick", "--since=main")
    return SimpleNamespace(done=done, changed=before.items() ^ checkout.snapshot().items())


def test_the_search_is_steered_to_a_changed_line(rare_bug):
    assert [(f.path, f.line) for f in rare_bug.done.run.errors] == [("mtpref/_extra.py", 3)]


def test_a_changed_line_that_never_ran_is_listed_with_its_guard(rare_bug):
    gaps = [
        (file.path, g.first, g.guard) for file in rare_bug.done.run.gate.patch for g in file.gaps
    ]
    assert gaps == [("mtpref/_extra.py", 5, "step < 0")]
    assert "SF:mtpref/_extra.py\n" in (rare_bug.done.out / "lcov.info").read_text()


def test_a_changed_file_does_not_become_speculative_code(rare_bug):
    assert "mtpref/_extra.py" not in {file.path for file in rare_bug.done.run.unreached}


def test_the_checkout_is_left_alone(rare_bug):
    assert not rare_bug.changed


def test_the_results_of_a_revision_are_cached_by_its_code(checkout_with, checked):
    first, second = checkout_with("attention-skips-parent"), checkout_with("attention-skips-parent")
    second.commit("another commit with the same engine", unrelated="")
    runs = [checked("run", c.path, "--checks=init", "--since=HEAD") for c in (first, second)]
    assert [done.returncode for done in runs] == [0, 0]
    assert "using the cached results of HEAD" in runs[1].stderr


def test_renaming_the_field_of_a_known_bug_is_green(checkout_with, checked):
    checkout = checkout_with("logit-bias-not-swapped")
    for file in (checkout.path / "mtpref/engine").glob("*.py"):
        file.write_text(re.sub(r"\b(self|batch)\.logit_bias\b", r"\1.biases", file.read_text()))
    done = checked("run", checkout.path, "--checks=batch", "--profile=quick", "--since=HEAD")
    assert done.returncode == 0, done.stdout
    assert "biases in swap" in {finding.subject for finding in done.run.findings}


def test_a_worker_that_is_known_to_die_does_not_keep_the_gate_from_passing(checkout_with, checked):
    checkout = checkout_with()
    file = checkout.path / "mtpref/engine/_recovery.py"
    dies = "\n\ndef recover_batch_index(*args, **options):\n    __import__('os')._exit(9)\n"
    file.write_text(file.read_text() + dies)
    checkout.commit("dies")
    done = checked("run", checkout.path, "--checks=batch", "--profile=quick", "--since=HEAD")
    assert done.returncode == 0, done.stdout
    assert [(finding.rule, finding.known) for finding in done.run.findings] == [
        ("worker-died", True)
    ]


@pytest.mark.slow
def test_updating_a_baseline_again_keeps_its_entries_and_their_reasons(checkout, checked, tmp_path):
    file = tmp_path / "known.json"
    command = (
        "run",
        checkout.with_faults(*KNOWN).path,
        *QUICK,
        "--baseline",
        file,
        "--update-baseline",
    )
    checked(*command)
    first = json.loads(file.read_text())
    first["known"] = [entry | {"reason": entry["rule"]} for entry in first["known"]]
    file.write_text(json.dumps(first))
    assert checked(*command).returncode == 0
    assert json.loads(file.read_text())["known"] == first["known"]


def test_the_baseline_of_the_project_is_used(checkout_with, checked):
    checkout = checkout_with("attention-skips-parent")
    assert checked("run", checkout.path, "--checks=init").returncode == 1
    (checkout.path / "pyproject.toml").write_text('[tool.mtpcheck]\nbaseline = "known.json"\n')
    written = checked("run", checkout.path, "--checks=init", "--update-baseline")
    assert "wrote the baseline" in written.stderr
    assert checked("run", checkout.path, "--checks=init").returncode == 0


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--since=nowhere"], "has no commit 'nowhere'"),
        (["--since="], "has no commit ''"),
        (["--since=HEAD", "--update-baseline"], "does not go with --since"),
        (["--update-baseline"], "needs --baseline FILE"),
    ],
)
def test_bad_options_are_refused(checkout, mtpcheck, args, message):
    done = mtpcheck("run", checkout.path, *args)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_a_folder_outside_git_is_refused(edited, mtpcheck):
    done = mtpcheck("run", edited(), "--since=HEAD")
    assert (done.returncode, "not a git repository" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    "damage", [{"outcomes": {"0": "crash"}}, {"rounds": {"0": "x"}}, {"seed": ""}]
)
def test_a_damaged_record_in_a_baseline_is_refused(mtpcheck, tmp_path, damage):
    record = {"check": "batch", "setup": "", "judge": "", "profile": "ci", "seed": 0} | damage
    (tmp_path / "known.json").write_text(json.dumps({"schema": 1, "known": [], "laws": [record]}))
    done = mtpcheck("run", "--baseline", tmp_path / "known.json")
    assert (done.returncode, "is not a valid baseline" in done.stderr) == (2, True)
