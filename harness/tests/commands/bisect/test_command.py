"""`mtpcheck bisect`: the kinds of FINDING that it takes, its output, and bad input."""

from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest

from mtpcheck._internal.cli.main import main
from mtpcheck._internal.commands.bisect import command
from mtpcheck._internal.commands.faults.definitions import load_faults
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.sources import git_directory
from mtpcheck._internal.results.replay import EngineChoice, dump_replay, load_replay
from mtpcheck_testkit.git_history import STRICTER_CALLEE, Repo, caller
from mtpcheck_testkit.stored_results import FORMAT_1


def test_the_repository_and_uncommitted_work_are_left_untouched(repo, bisect):
    repo.commit(), repo.commit(lib=STRICTER_CALLEE), repo.commit()
    (repo.path / "pkg/user.py").write_text("unsaved work")
    before = repo.snapshot()
    assert bisect(repo, "user.py:3", "good").status == 0
    assert repo.snapshot() == before


def test_terminal_escape_sequences_in_a_commit_message_are_escaped(repo, bisect):
    repo.commit("add a flag \x1b[2J", lib=STRICTER_CALLEE)
    output = bisect(repo, "user.py:3", "good").output
    assert "add a flag" in output
    assert "\x1b" not in output


@pytest.fixture
def surplus_argument_commit(repo, tmp_path, capsys):
    """Writes a result with two findings into `tmp_path`. Gives the commit of the second one."""
    repo.commit(lib=STRICTER_CALLEE)
    culprit = repo.commit(other=caller(call="step(1, 2, 3)"))
    repo.commit()
    main(["scan", str(repo.path / "pkg"), "--format", "json"])
    (tmp_path / "result.json").write_text(capsys.readouterr().out)
    return culprit


@pytest.mark.usefixtures("surplus_argument_commit")
def test_a_result_with_several_findings_is_refused_with_a_list_of_them(repo, bisect, tmp_path):
    done = bisect(repo, tmp_path, "good")
    assert done.status == 2
    assert "calls/surplus-argument other.py:3" in done.output


def test_match_selects_a_finding_from_a_result(repo, bisect, tmp_path, surplus_argument_commit):
    done = bisect(repo, tmp_path, "good", "--match", "surplus")
    assert f"Brought in by {surplus_argument_commit}" in done.output


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("pkg/user.py:3 HEAD~1", "has this finding too, at pkg/user.py:3"),
        ("pkg/user.py:3 HEAD good", "is not later than GOOD"),
        ("pkg/user.py:3 nowhere", "has no commit 'nowhere'"),
        ("pkg/user.py:9 good", "The file has:\n  calls/missing-argument pkg/user.py:3"),
        ("pkg/none.py:3 good", "has no pkg/none.py"),
        ("none.json good", "cannot read result or replay file none.json"),
        (f"{FORMAT_1}/replays/batch-1.json good", "holds no engine"),
    ],
)
def test_bad_input_is_refused(repo, bisect, args, message):
    repo.commit(lib=STRICTER_CALLEE), repo.commit()
    done = bisect(repo, *args.split())
    assert done.status == 2
    assert message in done.output


def test_the_finding_of_a_law_is_replayed_at_each_commit(edited, checked, bisect):
    (edit,) = load_faults(["logit-bias-not-swapped"])[0].edits
    repo = Repo(edited())
    (repo.path / ".gitignore").write_text("__pycache__\n")
    good, file = repo.commit(), repo.path / "mtpref" / edit.file
    file.write_text(file.read_text().replace(edit.old, edit.new))
    culprit = repo.commit()
    repo.commit()
    result = (
        checked("run", repo.path, "--checks", "batch", "--profile", "quick").out / "result.json"
    )
    for file in result.parent.glob("replays/*.json"):  # as if they came from a CI runner
        stored = load_replay(file)
        runner = EngineChoice("/gone/checkout", python="/gone/bin/python")
        file.write_text(dump_replay(replace(stored, found_on=runner)))
    before = repo.snapshot()
    done = bisect(repo, result, good)
    assert "The run's Python /gone/bin/python does not exist here." in done.output
    assert (done.status, repo.snapshot()) == (0, before)
    assert f"Brought in by {culprit}" in done.output
    assert "error[batch/wrong-owner]" in done.output


def test_the_other_side_of_a_comparison_gets_a_python_of_this_machine(
    repo, bisect, tmp_path_factory, monkeypatch
):
    stored = load_replay(Path(__file__).parents[4] / "docs/findings/vllm/ernie_norm.json")
    against = stored.scenario["against"] | {"python": "/gone/bin/python"}
    file = tmp_path_factory.mktemp("artifact") / "compare-1.json"
    file.write_text(dump_replay(replace(stored, scenario=stored.scenario | {"against": against})))
    monkeypatch.setattr(command, "LawProbe", probe := Mock(side_effect=UsageError("enough")))
    repo.commit()
    bisect(repo, file, "good")
    assert probe.call_args.args[3].scenario["against"]["python"] is None


@pytest.mark.engine
def test_the_commit_that_introduced_a_real_bug_in_fastdeploy_is_found(fastdeploy_at, capsys):
    """BAD is a commit from before the call moved to another file. docs/ci.md has the full range."""
    fastdeploy_at("564c78d78")
    repo = git_directory("fastdeploy")
    args = ["fastdeploy/spec_decode/mtp.py:933", "12d4b4cb8~2", "73952a3b6", "--repo", str(repo)]
    assert main(["bisect", *args]) == 0
    assert "Brought in by 12d4b4cb8 2026-02-03" in capsys.readouterr().out
