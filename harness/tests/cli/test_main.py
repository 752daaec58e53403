"""The entry point gives the cause of each mistake with exit status 2, and never a traceback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from mtpcheck._internal.cli.main import main, make_parser

STORED_RESULT = Path(__file__).parents[1] / "stored" / "1"
REPORT_COMMAND = [sys.executable, "-m", "mtpcheck", "report", STORED_RESULT, "--out", "caf\xe9"]


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MTPCHECK_CACHE", str(tmp_path / "cache"))
    (tmp_path / "empty").mkdir()
    (tmp_path / "other").mkdir()
    (tmp_path / "other/code.py").write_text("x = 1\n")
    (tmp_path / "not-python").write_text("#!/bin/sh\necho hello\n")
    (tmp_path / "not-python").chmod(0o755)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("run nowhere", "nowhere does not exist"),
        ("run other/code.py", "is a file, not a folder"),
        ("run ~nobody-at-all/vllm", "cannot look for"),
        ("run empty", "empty holds no Python files"),
        ("run other", "holds no engine"),
        ("run vllm", f"vllm is not installed for {sys.executable}"),
        ("run --python nowhere/python", "--python nowhere/python does not exist"),
        ("run --python other/code.py", "is not an executable file"),
        ("run --python ./not-python", "is not a working Python interpreter"),
        ("run --model nowhere", "--model nowhere is not a folder"),
        ("run --out other/code.py", "cannot write to other/code.py"),
        ("run --baseline nowhere.json", "cannot read baseline nowhere.json"),
        ("run --update-baseline", "needs --baseline"),
        ("run fastdeploy@564c78d78", "there is no git directory at"),
        ("run vllm@../x", "is not a release"),
        ("setup sglang", "cannot set up 'sglang'"),
        ("faults --only nothing", "no fault is named nothing"),
        ("report nowhere.json", "cannot read result nowhere.json"),
        ("replay nowhere.json", "cannot read replay file nowhere.json"),
    ],
)
def test_bad_input_is_refused_before_any_work(args, cause, capsys, tmp_path):
    assert main(args.split()) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "reports").exists()


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("run --checks batch,speed", "no check 'speed'"),
        ("run --engine-arg reorder", "NAME=VALUE"),
        ("run --timeout 0", "positive number"),
    ],
)
def test_a_malformed_option_is_refused(args, cause, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(args.split())
    assert cause in capsys.readouterr().err


def test_a_locale_that_lacks_a_character_gets_an_escape():
    env = {**os.environ, "PYTHONIOENCODING": "ascii"}
    done = subprocess.run(REPORT_COMMAND, env=env, capture_output=True)
    assert (b"Report: caf\\xe9" in done.stdout, done.stderr) == (True, b"")


def test_a_closed_pipe_ends_the_command_silently():
    with subprocess.Popen(REPORT_COMMAND, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 141)


@pytest.mark.parametrize(
    ("redirection", "said"), [(">/dev/full", b"No space left on device"), (">&- 2>&-", b"")]
)
def test_an_output_that_is_full_or_closed_is_no_failure_of_the_engine(redirection, said):
    Path("ok.json").write_text('{"schema": 1, "checks": [], "findings": []}')
    command = f'"$0" -m mtpcheck report ok.json --out out {redirection}'
    done = subprocess.run(["sh", "-c", command, sys.executable], capture_output=True)
    assert (done.returncode, said in done.stderr) == (2 if said else 0, True)
    assert b"Traceback" not in done.stderr


def test_without_a_home_folder_the_cache_is_temporary(monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "MTPCHECK_CACHE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert main(["scan", "other"]) == 0
    assert "mtpcheck-cache-" in os.environ["MTPCHECK_CACHE"]


@pytest.mark.parametrize(
    ("name", "text", "arguments"),
    [
        ("deep.json", '{"schema": 1, "scenario": DEEP}', ["replay", "deep.json"]),
        ("deep.json", "DEEP", ["compare", "reference", "reference", "--prompts", "deep.json"]),
        ("other/pyproject.toml", "[tool.mtpcheck]\nexclude = DEEP", ["scan", "other"]),
    ],
)
def test_a_file_that_is_nested_too_deeply_is_refused(name, text, arguments, capsys):
    Path(name).write_text(text.replace("DEEP", "[" * 600 + "]" * 600))
    assert main(arguments) == 2
    assert "100 levels" in capsys.readouterr().err


def test_scan_imports_no_heavy_library():
    script = (
        "import sys\n"
        "from mtpcheck._internal.cli.main import main\n"
        "assert main(['scan', 'other']) == 0\n"
        "assert not {'hypothesis', 'numpy', 'torch'} & set(sys.modules)\n"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_every_abbreviation_that_a_release_accepted_names_the_same_option():
    def meaning(prefix, flags):
        return [prefix] if prefix in flags else [flag for flag in flags if flag.startswith(prefix)]

    surface = json.loads((STORED_RESULT / "surface.json").read_text())
    released = surface["members"]["commands"]["members"]["mtpcheck"]["members"]
    parsers = make_parser()._subparsers._group_actions[0].choices
    for command in parsers.keys() & released.keys():
        flags, options = released[command]["members"], parsers[command]._option_string_actions
        for flag in (flag for flag in flags if flag.startswith("--")):
            for prefix in (flag[:end] for end in range(3, len(flag))):
                if meaning(prefix, flags) == [flag]:
                    now = [options[name] for name in meaning(prefix, options)]
                    assert now == [options[flag]], f"{command} {prefix}"
    args = make_parser().parse_args(["replay", "a.json", "--t", "5", "--p=python"])
    assert (args.timeout, args.python) == (5, "python")
