"""The checks as tests in an engine's own repository."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from mtpcheck._internal.cli.main import main
from mtpcheck._internal.commands.faults.definitions import load_faults
from mtpcheck._internal.results.model import LAWS, SOURCE_CHECKS

UNSWAPPED = load_faults(["logit-bias-not-swapped"])[0].edits
BAD_CALL = load_faults(["recovery-call-lacks-argument"])[0].edits
INI = "[pytest]\nmtpcheck = .\nmtpcheck_profile = quick\n"


def project(root, ini=INI):
    (root / "pytest.ini").write_text(ini)
    (root / "tests").mkdir()
    (root / "tests/test_own.py").write_text("def test_own(): pass\n")
    return root


def run_pytest(cwd, *args):
    """Gives the process, with the `outcomes` of its JUnit file by test."""
    junit = cwd / "junit.xml"
    junit.unlink(missing_ok=True)
    # Hypothesis has no database where it finds itself in CI, unless a profile gives it one.
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTEST_", "HYPOTHESIS_"))}
    command = [sys.executable, "-m", "pytest", "--hypothesis-profile=default", *args]
    command += ["--junitxml", junit, "--assert=plain"]
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=600)
    cases = ElementTree.parse(junit).iter("testcase") if junit.exists() else ()
    done.outcomes = {case.get("name"): case[0].tag if len(case) else "passed" for case in cases}
    return done


@pytest.fixture
def collect(tmp_path, monkeypatch, capsys):
    """Collects in this process, which is quick. Gives the status and all that was printed."""

    def run(args):
        monkeypatch.chdir(tmp_path)
        status = pytest.main(["--co", "-q", "--import-mode=importlib", *args.split()])
        return status, "".join(capsys.readouterr())

    return run


def test_unasked_it_adds_no_test_and_imports_nothing(tmp_path):
    (tmp_path / "test_own.py").write_text(
        "import sys\n"
        "def test_own():\n"
        "    ours = {name for name in sys.modules if name.startswith(('mtpcheck', 'mtpref'))}\n"
        "    assert ours == {'mtpcheck', 'mtpcheck._internal.pytest_plugin'}\n"
        "    assert not {'torch', 'numpy', 'jinja2', 'libcst'} & set(sys.modules)\n"
    )
    done = run_pytest(tmp_path, "--strict-markers")
    assert done.outcomes == {"test_own": "passed"}, done.stdout
    assert "mtpcheck:" not in done.stdout


@pytest.mark.parametrize(
    ("args", "checks", "own"),
    [
        ("", (*SOURCE_CHECKS, *LAWS), True),
        (". -m mtpcheck_source", SOURCE_CHECKS, False),
        ("-m mtpcheck_law", LAWS, False),
        ("-k batch", ["batch"], False),
        ("tests", [], True),
        ("tests --mtpcheck=reference --mtpcheck-checks=init", ["init"], True),
        ("mtpcheck::batch mtpcheck::calls", ["calls", "batch"], False),
        ("--mtpcheck-checks=calls,init --deselect=mtpcheck::calls", ["init"], True),
    ],
)
def test_selection(collect, tmp_path, args, checks, own):
    ini = f"[pytest]\nmtpcheck = reference\nmtpcheck_checks = {','.join(SOURCE_CHECKS + LAWS)}"
    project(tmp_path, ini)
    expected = ["tests/test_own.py::test_own"] * own + [f"mtpcheck::{check}" for check in checks]
    assert [line for line in collect(args)[1].splitlines() if "::" in line] == expected


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("--mtpcheck=nowhere", "nowhere does not exist"),
        ("--mtpcheck=reference --mtpcheck-profile=slow", "--mtpcheck-profile: no profile 'slow'"),
        ("--mtpcheck=reference -o mtpcheck_checks=speed", "ini key mtpcheck_checks: no check"),
        ("--mtpcheck=reference --mtpcheck-engine-arg=reorder", "NAME=VALUE"),
        ("--mtpcheck=reference --mtpcheck-baseline=none.json", "cannot read baseline"),
        ("mtpcheck::batch", "name the engine"),
    ],
)
def test_bad_settings_are_usage_errors(collect, args, cause):
    status, said = collect(args)
    assert status == pytest.ExitCode.USAGE_ERROR
    assert cause in said


def test_a_failure_is_reported_remembered_and_run_again(edited):
    root = project(edited(*UNSWAPPED), INI + "mtpcheck_checks = init,batch\n")
    first = run_pytest(root, "-n2", "--hypothesis-seed=7")
    assert first.outcomes == {"test_own": "passed", "init": "passed", "batch": "failure"}
    assert "error[batch/wrong-owner] mtpref/engine/_batch.py" in first.stdout
    out = root / ".pytest_cache/d/mtpcheck"
    assert f"mtpcheck replay {out}/batch/replays/batch-1.json" in first.stdout
    assert f"report: {out}/index.html" in first.stdout
    assert json.loads((out / "batch/result.json").read_text())["seed"] == 7
    assert not (root / "reports").exists()

    def remembered():
        files = (root / ".hypothesis/examples").glob("*/*")
        return [json.loads(text) for file in files if b'"ops"' in (text := file.read_bytes())[:9]]

    witness = json.loads((out / "batch/replays/batch-1.json").read_text())["scenario"]
    assert remembered() == [witness]
    for edit in UNSWAPPED:
        mended = edited() / "mtpref" / edit.file
        (root / "mtpref" / edit.file).write_text(mended.read_text())
    assert run_pytest(root, "--lf").outcomes == {"batch": "passed"}
    assert remembered() == []


def test_a_check_without_a_verdict_fails_unless_that_is_allowed(edited):
    root = project(edited(("__init__.py", "__all__", "import not_installed\n__all__")))
    args = ["-m", "mtpcheck", "--mtpcheck-checks=batch,metadata", "--mtpcheck-allow-skip=metadata"]
    done = run_pytest(root, *args)
    assert (done.returncode, done.outcomes) == (1, {"batch": "failure", "metadata": "skipped"})
    assert "No module named 'not_installed'" in done.stdout


def test_a_known_finding_passes_and_ini_paths_start_at_their_file(edited):
    root = project(edited(*BAD_CALL), INI + "mtpcheck_baseline = known.json\n")
    (root / "known.json").write_text('{"schema": 1, "known": []}')
    assert run_pytest(root / "tests", "mtpcheck::calls").outcomes == {"calls": "failure"}
    main(["scan", f"{root}/mtpref", "--baseline", f"{root}/known.json", "--update-baseline"])
    done = run_pytest(root / "tests", "mtpcheck::calls", "-W", "error")
    assert done.outcomes == {"calls": "passed"}
    assert "mtpcheck: 1 warning; report:" in done.stdout
