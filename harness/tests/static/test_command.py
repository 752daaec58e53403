"""What `mtpcheck scan` offers for daily use."""

import json
import subprocess
from pathlib import Path

import jsonschema
import pytest

TREE = """
    --- pkg/__init__.py
    --- pkg/core.py
    def step(batch, flag): ...
    def other(batch): ...
    --- pkg/user.py
    from pkg.core import other, step
    def run(batch):
        step(batch, True)
        other(batch)
        step(batch)
"""
# The OASIS schema, revision rtm.5, from the MIT-licensed @microsoft/jest-sarif, less its prose.
SARIF_SCHEMA = Path(__file__).with_name("sarif-2.1.0.schema.json")


def edit(project, name, old, new):
    file = project.root / name
    file.write_text(file.read_text().replace(old, new))


def errors(output):
    return [
        (f["path"], f["line"]) for f in json.loads(output)["findings"] if f["severity"] == "error"
    ]


def git(project, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run(
        ["git", "-C", project.root, *identity, *arguments], check=True, capture_output=True
    )


def test_text(project, command):
    project.write(TREE)
    assert command(".") == (
        1,
        "error[calls/missing-argument] pkg/user.py:5\n"
        "  step() needs 'flag'\n"
        "  defined at   pkg/core.py:1  step(batch, flag)\n"
        "  fix          pass 'flag'\n\n"
        "3 call sites: 2 bound, 1 failed, 0 outside the tree, 0 unresolved\n"
        "1 error and 0 warnings in 3 files\n",
        "",
    )
    assert command(".", "--checks", "init")[0] == 0


def test_callee_lists_every_call(project, command):
    project.write(TREE)
    status, output, _ = command(".", "--callee", "step")
    assert status == 1
    assert output.startswith("step(batch, flag)\n  defined at pkg/core.py:1\n")
    assert "pkg/user.py:3  OK\npkg/user.py:5  TypeError: step() needs 'flag'\n" in output
    assert command(".", "--callee", "other")[0] == 0
    assert command(".", "--callee", "absent")[0] == 2


def test_a_baseline_survives_moved_lines_and_catches_new_findings(project, command):
    project.write(TREE)
    baseline = ("--baseline", "known.json")
    assert command(".", *baseline, "--update-baseline")[0] == 0
    edit(project, "known.json", '"reason": null', '"reason": "waits for a GPU"')
    edit(project, "pkg/user.py", "def run", "\n\n\ndef run")
    status, output, _ = command(".", *baseline)
    assert status == 0
    assert "known: pkg/user.py:8  step() needs 'flag' (waits for a GPU)" in output
    assert command("pkg", *baseline)[0] == 0
    command("pkg/core.py", *baseline, "--update-baseline")
    assert "waits for a GPU" in (project.root / "known.json").read_text()
    edit(project, "pkg/user.py", "step(batch, True)", "step(batch)")
    assert len(errors(command(".", *baseline, "--format", "json")[1])) == 1
    edit(project, "pkg/user.py", "step(batch)", "step(batch, True)")
    assert "no longer occurs: pkg/user.py" in command(".", *baseline)[1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"schema": 1, "known": [{"che', "cut short"),
        ('{"schema": 2, "known": []}', "Upgrade"),
        ('{"schema": 1, "known": [{"check": "calls"}]}', "rule is missing"),
    ],
)
def test_a_bad_baseline_is_refused_and_kept(project, command, content, cause):
    project.write(TREE)
    (project.root / "known.json").write_text(content)
    for extra in ((), ("--update-baseline",)):
        status, _, message = command(".", "--baseline", "known.json", *extra)
        assert (status, cause in message) == (2, True)
    assert (project.root / "known.json").read_text() == content


def test_since_reports_what_a_change_broke_in_other_files(project, command):
    project.write(TREE)
    assert "not a git repository" in command(".", "--since", "HEAD")[2]
    for arguments in (("init",), ("add", "."), ("commit", "-m", "start")):
        git(project, *arguments)
    assert command(".", "--since", "HEAD")[0] == 0
    edit(project, "pkg/core.py", "other(batch)", "other(batch, size)")
    assert errors(command(".", "--since", "HEAD", "--format", "json")[1]) == [("pkg/user.py", 4)]
    git(project, "mv", "pkg/user.py", "pkg/moved.py")
    assert errors(command(".", "--since", "HEAD", "--format", "json")[1]) == [("pkg/moved.py", 4)]
    assert "no revision 'nowhere'" in command(".", "--since", "nowhere")[2]


def test_a_comment_suppresses_its_own_statement_only(project):
    run = project.check("""
        def f(a): ...
        f()  # mtpcheck: ignore
        f(
        )  # mtpcheck: ignore[missing-argument] the caller catches it
        # mtpcheck: ignore[init, calls]
        f()
        f()  # error: missing-argument
        f()  # mtpcheck: ignore[unknown-argument]  # error: missing-argument
        f("# mtpcheck: ignore", 2)  # error: surplus-argument
    """)
    assert run.stats["suppressed"] == 3


@pytest.mark.parametrize(
    ("setting", "status", "said"),
    [
        ('exclude = ["pkg/user.py"]', 0, ""),
        ('exclude = ["u*.py"]', 0, ""),
        ('exclude = ["core.py"]', 1, ""),
        ('ignore = ["calls/missing-argument"]', 0, ""),
        ('checks = ["init"]', 0, ""),
        ('baseline = "absent.json"', 2, "absent.json"),
        ('exclude = "pkg"', 2, "must be a list"),
        ('ignore = ["typo"]', 2, "no rule 'typo'"),
        ("exlude = []", 2, "no setting 'exlude'"),
        ("exclude = [", 2, "not valid TOML"),
    ],
)
def test_settings(project, command, setting, status, said):
    project.write(TREE)
    (project.root / "pyproject.toml").write_text(f"[tool.mtpcheck]\n{setting}\n", "utf-8-sig")
    found, _, message = command("pkg")
    assert (found, said in message) == (status, True)


def test_sarif_is_valid_and_has_paths_from_the_working_folder(project, command):
    project.write(TREE)
    (project.root / "pkg" / "not read.py").write_text("def (")
    log = json.loads(command("pkg", "--format", "sarif")[1])
    jsonschema.validate(log, json.loads(SARIF_SCHEMA.read_bytes()))
    (result,) = log["runs"][0]["results"]
    assert result["ruleId"] == "calls/missing-argument"
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "pkg/user.py"},
        "region": {"startLine": 5},
    }


def test_text_from_the_source_cannot_steer_a_terminal_or_a_workflow(project, command):
    (project.root / "a,b\n::error::x.py").write_text("def f(a): ...\nif x == '\x1b[2J%':\n    f()")
    (annotation,) = command(".", "--format", "github")[1].splitlines()
    assert annotation.startswith("::error file=a%2Cb%0A%3A%3Aerror%3A%3Ax.py,line=3,title=")
    assert "\x1b" not in annotation + command(".")[1]


@pytest.mark.parametrize("path", ["gro\u0308ße.py", "gr\udcc3\udcb6\udcc3\udc9fe.py"])
def test_a_baseline_knows_a_name_in_another_spelling(project, command, path):
    project.write("--- größe.py\ndef step(a): ...\nstep()\n")
    entry = {"check": "calls", "rule": "missing-argument", "subject": "<module>: step(a)"}
    baseline = project.root / "known.json"
    baseline.write_text(json.dumps({"schema": 1, "known": [{**entry, "path": path}]}))
    assert command(".")[0] == 1
    assert command(".", "--baseline", baseline)[0] == 0
    baseline.write_text(json.dumps({"schema": "1", "known": []}))
    assert "but '1'; it must be a whole number" in command(".", "--baseline", baseline)[2]


def test_since_reads_a_prototype_as_it_was(project, command):
    project.write("""
        --- csrc/ops.h
        void Far(int a);
        --- csrc/bind.cc
        PYBIND11_MODULE(ops, m) { m.def("far", &Far); }
        --- pkg/__init__.py
        from pkg._native import far
        far(1)
    """)
    for arguments in (("init",), ("add", "."), ("commit", "-m", "start")):
        git(project, *arguments)
    edit(project, "csrc/ops.h", "int a", "int a, int b")
    assert errors(command(".", "--since", "HEAD", "--format", "json")[1]) == [
        ("pkg/__init__.py", 2)
    ]
    edit(project, "csrc/ops.h", "int a, int b", "int a")
    assert command(".")[0] == 0
