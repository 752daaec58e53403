"""A file that was not checked keeps the source checks from passing."""

import sys

import pytest

from mtpcheck._internal.cli.main import main
from mtpcheck._internal.static.index.load import MAX_BYTES
from mtpcheck._internal.static.rules.init.check import InitCheck

EXCLUDE = '--- pyproject.toml\n[tool.mtpcheck]\nexclude = ["broken.py"]\n'


@pytest.fixture
def broken(project):
    project.write("""
        --- mtpref/__init__.py
        --- mtpref/good.py
        def step(a): ...
        step(1)
        --- mtpref/broken.py
        def other(:
    """)
    return project


@pytest.mark.parametrize("output_format", ["text", "json", "sarif", "github"])
def test_a_file_that_cannot_be_parsed_gives_status_3(broken, command, output_format):
    status, output, _ = command(".", "--format", output_format)
    assert (status, "mtpref/broken.py" in output) == (3, True)


@pytest.mark.parametrize("option", [("--diff",), ("--callee", "step"), ("--since", "HEAD")])
def test_no_option_hides_the_file(broken, command, option):
    broken.commit()
    status, *outputs = command(".", *option)
    assert (status, "mtpref/broken.py" in "".join(outputs)) == (3, True)


def test_an_excluded_file_need_not_parse(broken, command):
    broken.write(EXCLUDE)
    status, output, _ = command(".")
    assert (status, output.endswith("; 1 excluded\n")) == (0, True)


def test_an_error_fails_the_scan_and_a_baseline_does_not_make_it_pass(broken, command):
    broken.edit("mtpref/good.py", "step(1)", "step()")
    assert command(".", "--checks", "calls")[0] == 1
    assert command(".", "--checks", "calls", "--baseline", "b.json", "--update-baseline")[0] == 3


def test_a_file_outside_the_scan_counts_only_if_it_is_imported(broken, command):
    assert command("mtpref/good.py")[0] == 0
    broken.edit("mtpref/good.py", "step(1)", "from mtpref.broken import other")
    assert command("mtpref/good.py")[0] == 3


def test_run_names_the_file_and_honours_excludes(broken, tmp_path, capsys):
    out = tmp_path / "out"
    run = ["run", str(broken.root), "--checks", "calls", "--out", str(out)]
    assert main(run) == 3
    assert "mtpref/broken.py" in capsys.readouterr().out
    reports = [file for file in out.iterdir() if file.suffix in (".json", ".xml", ".md", ".html")]
    assert len(reports) == 4
    assert all("broken.py" in file.read_text() for file in reports)
    broken.write(EXCLUDE)
    assert main(run) == 0


def test_a_fault_in_one_check_leaves_only_that_one_without_a_verdict(project, monkeypatch):
    monkeypatch.setattr(InitCheck, "check", lambda self, module: 1 / 0)
    project.write("x = 1\n")
    calls, aliasing, init = project.scan().checks
    assert (calls.verdict, aliasing.verdict, init.verdict) == ("pass", "pass", "inconclusive")
    assert "main.py" in init.reason


@pytest.mark.parametrize(
    ("source", "minor"),
    [
        ("type Rows = list[int]", 12),
        ("def first[T](rows: list[T]): ...", 12),
        ('print(f"{rows["a"]}")', 12),
        ("class Box[T = int]: ...", 13),
        ("try: ...\nexcept KeyError, OSError: ...", 14),
    ],
)
def test_the_python_that_would_read_a_file_is_named(project, source, minor):
    project.write(f"--- good.py\n--- new.py\n{source}\n")
    calls = project.scan().checks[0]
    if sys.version_info >= (3, minor):
        assert calls.verdict == "pass"
    else:
        assert f"Python 3.{minor} or newer" in calls.reason


@pytest.mark.parametrize("source", ["type Rows = [", 'f"{rows"', 'f"{rows}" = 1', "print 'a'"])
def test_a_mistake_is_not_put_down_to_a_newer_python(project, source):
    project.write(f"--- good.py\n--- bad.py\n{source}\n")
    calls = project.scan().checks[0]
    assert (calls.verdict, "newer" in calls.reason) == ("inconclusive", False)


def test_files_that_hold_no_code_of_the_project_do_not_count(project, command):
    project.write("x = 1\n")
    (project.root / ".#main.py").symlink_to("someone@somewhere.1")
    (project.root / "._main.py").write_bytes(b"\0\5")
    (project.root / "vendored.h").symlink_to("nowhere")
    (project.root / "tables.h").write_bytes(b" " * (MAX_BYTES + 1))
    assert command(".")[0] == 0


@pytest.mark.parametrize(
    "header",
    [
        '"""Tokens are generated from sampler.py."""',
        '"""\n# This file was generated from sampler.py.\n"""',
        "# The tokens are generated from sampler.py.",
        "# This file was generated from sampler.py.\nfrom . import (\n    sampler,\n)",
        "# This file was generated from sampler.py.\nSAMPLER = 'pkg.sampler:Sampler'",
    ],
)
def test_a_file_that_may_run_is_not_taken_for_a_template(project, header):
    project.write(f"--- notes.py\n{header}\n--- sampler.py\ndef f(a): ...\nf()\n")
    assert project.locations() == [("sampler.py", 2)]


def test_python_is_found_in_folders_that_are_named_like_cpp(project, reported_errors):
    bug = "def f(a): ...\nf()\n"
    project.write(f"--- a/__init__.py\n--- a/ops.cu/x.py\n{bug}--- csrc/y.py\n{bug}")
    assert reported_errors("a", "csrc") == [("a/ops.cu/x.py", 2), ("csrc/y.py", 2)]


def test_only_calls_that_were_held_to_a_signature_are_cases(project):
    project.write("def f(a):\n    a.unknown()\n    print(a)\nf(1)\nf()\n")
    run = project.scan()
    assert (run.checks[0].cases, run.stats["call_sites"]) == (2, 4)
