"""`mtpcheck bisect`, on made-up histories and on FastDeploy's."""

import subprocess
from pathlib import Path

import pytest

from mtpcheck._internal.cli.main import main
from mtpcheck._internal.commands.bisect.git import Export, Repository
from mtpcheck._internal.commands.faults.definitions import load_faults
from mtpcheck._internal.files import cache_dir

STORED = Path(__file__).parents[1] / "stored" / "1"
SOUND, STRICTER = "def step(x): ...\n", "def step(x, flag): ...\n"


def caller(name="run", call="step(1)"):
    return f"from pkg.lib import step\ndef {name}():\n    {call}\n"


class Repo:
    def __init__(self, path):
        self.path = path
        self.git("init", "-q", "-b", "main")

    def git(self, *words):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        command = ["git", *who, "-c", "commit.gpgsign=false", "-C", self.path, *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def commit(self, subject="idle", **files):
        """Each keyword is a module of `pkg`; None deletes it."""
        (self.path / "pkg").mkdir(exist_ok=True)
        for name, text in files.items():
            file = self.path / f"pkg/{name}.py"
            file.unlink() if text is None else file.write_text(text)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")[:9]

    def state(self):
        files = (path for path in self.path.rglob("*") if path.is_file())
        return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}


@pytest.fixture
def repo(tmp_path):
    (tmp_path / "repo").mkdir()
    repo = Repo(tmp_path / "repo")
    repo.commit("start", __init__="", lib=SOUND, user=caller())
    repo.git("tag", "good")
    return repo


@pytest.fixture
def bisect(capsys):
    def run(repo, *args):
        status = main(["bisect", *map(str, args), "--repo", str(repo.path)])
        said = capsys.readouterr()
        return status, said.out + said.err

    return run


def test_a_change_to_the_callee_is_blamed_and_the_checkout_is_untouched(repo, bisect):
    repo.commit(), repo.commit()
    culprit = repo.commit("add a flag \x1b[2J", lib=STRICTER)
    repo.commit(user="\n\n" + caller()), repo.commit()
    (repo.path / "pkg/user.py").write_text("unsaved work")
    before = repo.state()
    status, said = bisect(repo, "user.py:5", "good")
    assert (status, repo.state()) == (0, before)
    assert f"Brought in by {culprit}" in said
    assert "\x1b" not in said


def test_a_finding_is_followed_through_a_move_and_a_rename(repo, bisect):
    culprit = repo.commit(lib=STRICTER)
    repo.commit(user=caller("renamed")), repo.commit()
    repo.commit(user=None, moved=caller("renamed")), repo.commit()
    assert f"Brought in by {culprit}" in bisect(repo, "pkg/moved.py:3", "good")[1]


def test_the_same_mistake_elsewhere_is_another_finding(repo, bisect):
    repo.commit(lib=STRICTER), repo.commit()
    culprit = repo.commit(copy=caller(), user=caller() + "# still here\n")
    repo.commit()
    assert f"Brought in by {culprit}" in bisect(repo, "pkg/copy.py:3", "good")[1]


def test_a_commit_on_a_merged_branch_is_blamed_from_a_good_one_beside_it(repo, bisect):
    repo.git("switch", "-qc", "release"), repo.commit("backport")
    repo.git("switch", "-qc", "side", "good")
    culprit = repo.commit(lib=STRICTER)
    repo.commit()
    repo.git("switch", "-q", "main"), repo.commit(other="")
    repo.git("merge", "-q", "--no-edit", "side")
    assert f"Brought in by {culprit}" in bisect(repo, "pkg/user.py:3", "release")[1]


def test_commits_that_cannot_be_read_are_stepped_over_or_named(repo, bisect):
    repo.commit(), repo.commit(lib="def ("), repo.commit(), repo.commit(lib=SOUND)
    culprit = repo.commit(lib=STRICTER)
    assert f"Brought in by {culprit}" in bisect(repo, "pkg/user.py:3", "good")[1]
    mended, broken = repo.commit(lib=SOUND), repo.commit(lib="def (")
    last = repo.commit(lib=STRICTER)
    status, said = bisect(repo, "pkg/user.py:3", mended)
    assert status == 3
    assert f"one of 2 commits, as {broken} cannot be tested: pkg/lib.py cannot be parsed" in said
    assert f"\n  {last}" in said


def test_a_finding_is_picked_from_a_result(repo, bisect, tmp_path, capsys):
    repo.commit(lib=STRICTER)
    culprit = repo.commit(other=caller(call="step(1, 2, 3)"))
    repo.commit()
    main(["scan", str(repo.path / "pkg"), "--format", "json"])
    (tmp_path / "result.json").write_text(capsys.readouterr().out)
    status, said = bisect(repo, tmp_path, "good")
    assert status == 2
    assert "calls/surplus-argument other.py:3" in said
    assert f"Brought in by {culprit}" in bisect(repo, tmp_path, "good", "--match", "surplus")[1]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("pkg/user.py:3 HEAD~1", "has this finding too, at pkg/user.py:3"),
        ("pkg/user.py:3 HEAD good", "is not later than GOOD"),
        ("pkg/user.py:3 nowhere", "has no commit 'nowhere'"),
        ("pkg/user.py:9 good", "The file has:\n  calls/missing-argument pkg/user.py:3"),
        ("pkg/none.py:3 good", "has no pkg/none.py"),
        ("none.json good", "cannot read result or replay file none.json"),
        (f"{STORED}/replays/batch-1.json good", "holds no engine"),
    ],
)
def test_bad_input(repo, bisect, args, cause):
    repo.commit(lib=STRICTER), repo.commit()
    status, said = bisect(repo, *args.split())
    assert status == 2
    assert cause in said


def test_an_export_borrows_built_files_and_never_writes_to_them(repo, tmp_path):
    old = repo.commit(version="tracked")
    new = repo.commit(version=None, user=None)
    (repo.path / "pkg/version.py").write_text("built")
    repository = Repository(repo.path / "pkg")
    export = Export(repository, tmp_path / "export", borrowed=repository.built_files("pkg"))
    for commit, text in ((new, "built"), (old, "tracked"), (new, "built")):
        export.go_to(commit)
        assert (export.folder / "pkg/version.py").read_text() == text
        assert (export.folder / "pkg/user.py").exists() == (commit == old)
    assert (repo.path / "pkg/version.py").read_text() == "built"


def test_the_finding_of_a_law_is_replayed_at_each_commit(edited, checked, bisect):
    (edit,) = load_faults(["logit-bias-not-swapped"])[0].edits
    repo = Repo(edited())
    (repo.path / ".gitignore").write_text("__pycache__\n")
    good, file = repo.commit(), repo.path / "mtpref" / edit.file
    file.write_text(file.read_text().replace(edit.old, edit.new))
    culprit = repo.commit()
    repo.commit()
    done = checked("run", repo.path, "--checks", "batch", "--profile", "quick")
    before = repo.state()
    status, said = bisect(repo, done.out / "result.json", good)
    assert (status, repo.state()) == (0, before)
    assert f"Brought in by {culprit}" in said
    assert "error[batch/wrong-owner]" in said


@pytest.mark.engine
def test_the_commit_that_brought_f1_into_fastdeploy(fastdeploy_at, capsys):
    """The line is that of the commit before the call moved; docs/ci.md has the whole range."""
    fastdeploy_at("564c78d78")
    repo = cache_dir() / "git" / "fastdeploy.git"
    args = ["fastdeploy/spec_decode/mtp.py:933", "12d4b4cb8~2", "73952a3b6", "--repo", str(repo)]
    assert main(["bisect", *args]) == 0
    assert "Brought in by 12d4b4cb8 2026-02-03" in capsys.readouterr().out
