"""Trees as people really have them."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.static.index.load import MAX_BYTES

BUG = "def größe(a): ...\ngröße()\n"
PACKAGE = """
    --- src/pkg/__init__.py
    --- src/pkg/core.py
    def step(a): ...
    step()
    --- src/pkg/sub/user.py
    from pkg.core import step
    step()
"""


def places(run):
    return [(finding.path, finding.line) for finding in run.findings]


def start_scan(project, **options):
    command = [sys.executable, "-m", "mtpcheck", "scan", project.root, "--format", "json"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=environment, text=True, **pipes, **options)


def write_many(project, files, functions):
    for number in range(files):
        body = "".join(f"def f{n}(a):\n    return f{n}(a + {number})\n" for n in range(functions))
        (project.root / f"m{number}.py").write_text(body + "f0()\n")


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf#\n" + BUG.encode(),
        ("#\n" + BUG).replace("\n", "\r\n").encode(),
        ("# coding: latin-1\n" + BUG).encode("latin-1"),
        ("\f\n" + BUG).encode(),
    ],
)
def test_encodings_and_line_ends(project, content):
    (project.root / "módulo ü.py").write_bytes(content)
    run = project.scan()
    assert places(run) == [("módulo ü.py", 3)]
    assert run.findings[0].message == "größe() needs 'a'"


def test_a_part_is_checked_with_the_whole_in_view(project):
    project.write(PACKAGE)
    user = ("src/pkg/sub/user.py", 2)
    assert places(project.scan()) == [("src/pkg/core.py", 2), user]
    assert places(project.scan("src/pkg/sub")) == places(project.scan(user[0])) == [user]


def test_links_and_environments_add_nothing(project):
    project.write(PACKAGE)
    project.write("--- env/pyvenv.cfg\n--- env/lib/other.py\ndef f(a): ...\nf()")
    (project.root / "src/pkg/loop").symlink_to(project.root)
    (project.root / "again").symlink_to("src")
    (project.root / "self").symlink_to("self")
    run = project.scan()
    assert run.stats["files"] == 3
    assert [path for path, _ in places(run)] == ["src/pkg/core.py", "src/pkg/sub/user.py"]


def test_a_file_that_cannot_be_read_is_named_and_the_rest_is_checked(project):
    contents = {
        "broken.py": b"def f(:\n",
        "binary.py": b"\x00\x01",
        "deep.py": b"x = " + b"y." * 20_000 + b"z\n",
        "huge.py": b"#" * (MAX_BYTES + 1),
        "good.py": BUG.encode(),
    }
    for name, content in contents.items():
        (project.root / name).write_bytes(content)
    (project.root / "dangling.py").symlink_to("nowhere")
    os.mkfifo(project.root / "pipe.py")
    run = project.scan()
    reasons = {note.path: note.text for note in run.checks[0].notes if note.label == "not read"}
    assert reasons.keys() == {*contents, "dangling.py", "pipe.py"} - {"good.py"}
    assert "line 1" in reasons["broken.py"]
    assert "limit" in reasons["deep.py"]
    assert "limit" in reasons["huge.py"]
    assert places(run) == [("good.py", 2)]


def test_the_template_of_a_generated_file_is_named_and_left_out(project):
    project.write("""
        --- model.py
        # This file was generated from src/template.py.
        --- template.py
        def f(a): ...
        f()
    """)
    run = project.scan()
    assert (run.findings, run.checks[0].notes[0].path) == ([], "template.py")


def test_a_scan_that_read_nothing_does_not_pass(project):
    project.write("def f(:")
    assert project.scan().exit_status() == 3


def test_a_path_without_python_is_refused(project):
    (project.root / "notes.txt").touch()
    for path, cause in (
        ("gone", "does not exist"),
        (".", "no Python"),
        ("notes.txt", "not a Python"),
    ):
        with pytest.raises(UsageError, match=cause):
            project.scan(path)


def test_the_code_is_never_run(project):
    project.write(f"open({str(project.root / 'ran')!r}, 'w')")
    assert project.scan().stats["call_sites"] == 1
    assert not (project.root / "ran").exists()


def test_the_cache_follows_content_and_survives_damage(project):
    project.write(PACKAGE)
    first = project.scan().findings
    entries = list((Path(os.environ["MTPCHECK_CACHE"]) / "summaries").iterdir())
    assert len(entries) > 2
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:-3])
    assert project.scan().findings == first
    core = project.root / "src/pkg/core.py"
    before = core.stat()
    core.write_text(core.read_text().replace("step(a)", "step( )"))
    os.utime(core, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.scan().findings == []


def test_two_runs_at_once_share_one_cache(project):
    write_many(project, files=20, functions=600)
    outputs = [each.communicate(timeout=120) for each in [start_scan(project), start_scan(project)]]
    first, second = (json.loads(output)["findings"] for output, _ in outputs)
    assert len(first) == 20
    assert first == second
    assert len(project.scan().findings) == 20


def test_an_interrupt_leaves_no_traceback_and_no_process(project):
    write_many(project, files=200, functions=1500)
    scan = start_scan(project, start_new_session=True)
    summaries = Path(os.environ["MTPCHECK_CACHE"]) / "summaries"
    while scan.poll() is None and not any(summaries.glob("*")):
        time.sleep(0.02)
    os.killpg(scan.pid, signal.SIGINT)
    assert scan.communicate(timeout=60) == ("", "mtpcheck: interrupted\n")
    assert scan.returncode == 130
    with pytest.raises(ProcessLookupError):
        os.killpg(scan.pid, 0)
