"""The checks as tests in an engine's own repository."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from mtpcheck._internal.cli.main import main
from mtpcheck._internal.commands import single_checks
from mtpcheck._internal.commands.engine_info import describe_engine
from mtpcheck._internal.commands.faults.definitions import load_faults
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.pytest_plugin.settings import read_fixture_settings
from mtpcheck._internal.results.model import LAWS, SOURCE_CHECKS, CheckResult, Finding, Run
from mtpcheck_testkit.git_history import Repo

UNSWAPPED = load_faults(["logit-bias-not-swapped"])[0].edits
BAD_CALL = load_faults(["recovery-call-lacks-argument"])[0].edits
INI = "[pytest]\nmtpcheck = .\nmtpcheck_profile = quick\n"


def project(root, ini=INI):
    (root / "pytest.ini").write_text(ini)
    (root / "tests").mkdir()
    (root / "tests/test_own.py").write_text("def test_own(): pass\n")
    return root


def run_pytest(cwd, *args):
    """Run pytest in a new process. Return the process, with each test's result in `outcomes`."""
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
    """A function that collects tests in this process, and returns the status and the output."""

    def run(args):
        monkeypatch.chdir(tmp_path)
        status = pytest.main(["--co", "-q", "--import-mode=importlib", *args.split()])
        return status, "".join(capsys.readouterr())

    return run


def test_by_default_the_plugin_adds_no_test_and_imports_nothing(tmp_path):
    (tmp_path / "test_own.py").write_text(
        "import sys\n"
        "def test_own():\n"
        "    ours = {name for name in sys.modules if name.startswith(('mtpcheck', 'mtpref'))}\n"
        "    assert ours == {'mtpcheck', 'mtpcheck._internal',\n"
        "                    'mtpcheck._internal.pytest_plugin'}\n"
        "    assert not {'torch', 'numpy', 'jinja2', 'libcst'} & set(sys.modules)\n"
    )
    done = run_pytest(tmp_path, "--strict-markers")
    assert done.outcomes == {"test_own": "passed"}, done.stdout
    assert "mtpcheck:" not in done.stdout


@pytest.mark.parametrize(
    ("args", "checks", "with_own_test"),
    [
        ("", (*SOURCE_CHECKS, *LAWS), True),
        (". -m mtpcheck_source", SOURCE_CHECKS, False),
        ("-m mtpcheck_law", LAWS, False),
        ("-k batch", ["batch"], False),
        ("tests", [], True),
        ("tests --mtpcheck=reference --mtpcheck-checks=init", ["init"], True),
        ("tests --mtpcheck-checks=batch", ["batch"], True),
        ("tests --mtpcheck-profile quick -m mtpcheck_law", LAWS, False),
        ("tests -o mtpcheck_checks=init", ["init"], True),
        ("tests -o addopts=--mtpcheck-profile=quick", [], True),
        ("-o mtpcheck=", [], True),
        ("-k own", [], True),
        ("mtpcheck::batch --mtpcheck-checks=init", ["init", "batch"], False),
        ("mtpcheck", SOURCE_CHECKS + LAWS, False),
        ("mtpcheck --mtpcheck-checks=init", ["init"], False),
        ("mtpcheck::batch mtpcheck::calls", ["calls", "batch"], False),
        ("--mtpcheck-checks=calls,init --deselect=mtpcheck::calls", ["init"], True),
    ],
)
def test_checks_are_selected_like_other_tests(collect, tmp_path, args, checks, with_own_test):
    ini = f"[pytest]\nmtpcheck = reference\nmtpcheck_checks = {','.join(SOURCE_CHECKS + LAWS)}"
    project(tmp_path, ini)
    expected = ["tests/test_own.py::test_own"] if with_own_test else []
    expected += [f"mtpcheck::{check}" for check in checks]
    _, output = collect(args)
    assert [line for line in output.splitlines() if "::" in line] == expected


def test_a_folder_named_mtpcheck_is_collected_as_a_folder(collect, tmp_path):
    project(tmp_path, "[pytest]\nmtpcheck = reference")
    (tmp_path / "tests").rename(tmp_path / "mtpcheck")
    _, output = collect("mtpcheck")
    assert [line for line in output.splitlines() if "::" in line] == [
        "mtpcheck/test_own.py::test_own"
    ]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("--mtpcheck=nowhere", "nowhere does not exist"),
        ("--mtpcheck=reference --mtpcheck-profile=slow", "--mtpcheck-profile: no profile 'slow'"),
        ("--mtpcheck=reference -o mtpcheck_checks=speed", "ini key mtpcheck_checks: no check"),
        ("--mtpcheck=reference --mtpcheck-engine-arg=reorder", "NAME=VALUE"),
        ("--mtpcheck=reference --mtpcheck-baseline=none.json", "cannot read baseline"),
        ("mtpcheck::batch", "name the engine"),
        ("--mtpcheck-checks=batch", "name the engine"),
        ("--mtpcheck-since=main", "name the engine"),
        ("--mtpcheck=reference -o mtpcheck_since=no-such-revision", "--since no-such-revision"),
        ("--mtpcheck=", "name the engine"),
        ("--mtpcheck=reference --mtpcheck-checks=batch -k own", "leaves none of them"),
        ("--mtpcheck=reference --mtpcheck-checks=batch -m mtpcheck_source", "leaves none of them"),
        ("mtpcheck::init --mtpcheck=reference --deselect=mtpcheck::init", "leaves none of them"),
    ],
)
def test_bad_settings_are_usage_errors(collect, args, cause):
    status, output = collect(args)
    assert status == pytest.ExitCode.USAGE_ERROR
    assert cause in output


def test_under_xdist_other_tests_do_not_pass_in_place_of_deselected_checks(tmp_path):
    done = run_pytest(project(tmp_path, "[pytest]"), "-n1", "--mtpcheck=reference", "-k", "own")
    assert done.returncode == pytest.ExitCode.USAGE_ERROR, done.stdout
    assert "leaves none of them" in done.stderr


@pytest.fixture
def session(tmp_path, monkeypatch, capsys):
    """Runs pytest in this process, with `run_check(plan)` in place of the engine's checks."""

    def run(run_check, *args):
        def run_engine(engine, plan, folder, progress, pool):
            result = replace(run_check(plan), engine=describe_engine(pool))
            folder.save(result)
            return result

        monkeypatch.setattr(single_checks, "run_engine", run_engine)
        monkeypatch.chdir(tmp_path)
        status = pytest.main(["--mtpcheck=reference", "--mtpcheck-out=out", *args])
        return status, "".join(capsys.readouterr())

    return run


def test_a_check_that_may_be_skipped_still_fails_on_a_finding(session):
    bug = Finding("batch", "wrong-owner", "error", "A has B's value")
    run = Run([CheckResult("batch", "inconclusive", "3 cases")], [bug], allowed_skips=("batch",))
    status, output = session(lambda plan: run, "mtpcheck::batch", "--mtpcheck-allow-skip=batch")
    assert status == pytest.ExitCode.TESTS_FAILED
    assert "A has B's value" in output


def test_a_check_that_is_refused_does_not_leave_an_earlier_pass_in_the_report(session, tmp_path):
    def refuse(plan):
        raise UsageError("no such revision")

    session(lambda plan: Run([CheckResult("init", "pass")]), "mtpcheck::init")
    status, _ = session(refuse, "mtpcheck::init")
    summary = (tmp_path / "out/summary.md").read_text()
    assert status == pytest.ExitCode.TESTS_FAILED
    assert "Incomplete" in summary
    assert "no such revision" in summary


def test_a_selected_check_that_the_session_never_reached_is_reported_as_not_run(session, tmp_path):
    def passing(plan):
        return Run([CheckResult(plan.checks[0], "pass")])

    session(passing, "--mtpcheck-checks=init")
    (tmp_path / "test_stops_the_session.py").write_text("def test_fails(): assert False")
    _, output = session(passing, "--mtpcheck-checks=init", "-x", "--import-mode=importlib")
    assert "mtpcheck: Incomplete" in output
    assert "the session ended before it" in (tmp_path / "out/summary.md").read_text()


@pytest.fixture(scope="module")
def failed(edited):
    """A finished xdist session in a project with a bug that `batch` finds."""
    root = project(edited(*UNSWAPPED), INI + "mtpcheck_checks = init,batch\n")
    done = run_pytest(root, "-n2", "--hypothesis-seed=7")
    done.root, done.out = root, root / ".pytest_cache/d/mtpcheck"
    return done


def stored_scenarios(root):
    files = (root / ".hypothesis/examples").glob("*/*")
    return [json.loads(text) for file in files if b'"ops"' in (text := file.read_bytes())[:9]]


def test_only_the_check_that_finds_the_bug_fails(failed):
    assert failed.outcomes == {"test_own": "passed", "init": "passed", "batch": "failure"}


def test_a_failure_shows_its_finding_its_replay_command_and_the_report(failed):
    assert "error[batch/wrong-owner] mtpref/engine/_batch.py" in failed.stdout
    assert f"mtpcheck replay {failed.out}/batch/replays/batch-1.json" in failed.stdout
    assert f"report: {failed.out}/index.html" in failed.stdout


def test_the_hypothesis_seed_is_used(failed):
    assert json.loads((failed.out / "batch/result.json").read_text())["seed"] == 7


def test_no_reports_folder_is_left_in_the_project(failed):
    assert not (failed.root / "reports").exists()


def test_the_failing_scenario_is_kept_in_the_hypothesis_database(failed):
    replay = json.loads((failed.out / "batch/replays/batch-1.json").read_text())
    assert stored_scenarios(failed.root) == [replay["scenario"]]


def test_after_a_fix_the_failed_check_passes_and_its_scenario_is_dropped(failed, edited, tmp_path):
    root = shutil.copytree(failed.root, tmp_path / "fixed")
    for edit in UNSWAPPED:
        (root / "mtpref" / edit.file).write_text((edited() / "mtpref" / edit.file).read_text())
    assert run_pytest(root, "--lf").outcomes == {"batch": "passed"}
    assert stored_scenarios(root) == []


def test_a_check_without_a_verdict_fails_unless_that_is_allowed(edited):
    root = project(edited(("__init__.py", "__all__", "import not_installed\n__all__")))
    args = ["-m", "mtpcheck", "--mtpcheck-checks=batch,metadata", "--mtpcheck-allow-skip=metadata"]
    done = run_pytest(root, *args)
    assert (done.returncode, done.outcomes) == (1, {"batch": "failure", "metadata": "skipped"})
    assert "No module named 'not_installed'" in done.stdout


def test_a_baseline_beside_the_ini_file_turns_a_failure_into_a_warning(edited):
    root = project(edited(*BAD_CALL), INI + "mtpcheck_baseline = known.json\n")
    (root / "known.json").write_text('{"schema": 1, "known": []}')
    assert run_pytest(root / "tests", "mtpcheck::calls").outcomes == {"calls": "failure"}
    main(["scan", f"{root}/mtpref", "--baseline", f"{root}/known.json", "--update-baseline"])
    done = run_pytest(root / "tests", "mtpcheck::calls", "-W", "error")
    assert done.outcomes == {"calls": "passed"}
    assert "warnings, 1 known error" in done.stdout


def test_with_a_revision_only_a_new_bug_fails_its_check(edited, tmp_path, monkeypatch):
    monkeypatch.setenv("MTPCHECK_CACHE", str(tmp_path))
    root = project(edited(*BAD_CALL), INI + "mtpcheck_since = no-such-revision\n")
    Repo(root).commit()
    shutil.copy(edited(*UNSWAPPED) / "mtpref/engine/_batch.py", root / "mtpref/engine")
    options = ["--mtpcheck-checks=calls,batch", "--mtpcheck-since=HEAD", "--mtpcheck-out=out"]
    done = run_pytest(root, "tests", *options, "--mtpcheck-jobs=1")
    assert done.outcomes == {"test_own": "passed", "calls": "passed", "batch": "failure"}
    summary = (root / "out/summary.md").read_text()
    assert summary.startswith("## mtpcheck: Failed against `HEAD`")
    assert "known error `calls/missing-argument`" in summary
    assert "2 of 2 changed lines ran" in summary
    assert "**Not selected:** `aliasing`, `init`, `metadata`, `decoding`, `sampling`" in summary
    assert "SF:mtpref/engine/_batch.py" in (root / "out/lcov.info").read_text()


def test_the_config_of_a_tiny_model_in_an_ini_key_is_relative_to_the_ini_file(
    tmp_path, monkeypatch
):
    class Reader:
        def pytest_sessionstart(self, session):
            self.model = read_fixture_settings(session.config).choice.model

    project(tmp_path, "[pytest]\nmtpcheck_model = tiny:config.json\n")
    (tmp_path / "config.json").write_text("{}")
    monkeypatch.chdir(tmp_path / "tests")
    pytest.main(["--co", "-q", "--import-mode=importlib"], plugins=[reader := Reader()])
    assert reader.model == f"tiny:{tmp_path / 'config.json'}"
