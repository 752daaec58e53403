import json
import os
import re
import subprocess
import sys
import textwrap

import pytest

from mtpcheck._internal.cli.main import main
from mtpcheck._internal.results.model import SOURCE_CHECKS
from mtpcheck._internal.static.scan import scan

_FILE = re.compile(r"^--- (\S+)\n", re.M)
_EXPECTED = re.compile(r"# (error|warning): ([\w-]+)")


class Project:
    """A small source tree on disk. In its text, a line `--- path` starts a file."""

    def __init__(self, root):
        self.root = root

    def write(self, text):
        parts = _FILE.split(textwrap.dedent(text).lstrip("\n"))
        files = dict(zip(parts[1::2], parts[2::2], strict=True)) or {"main.py": parts[0]}
        for name, content in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(content, encoding="utf-8")
        return files

    def write_large_files(self, files, functions):
        """Write modules that take a while to read. Each has one failing call."""
        for number in range(files):
            body = "".join(
                f"def f{n}(a):\n    return f{n}(a + {number})\n" for n in range(functions)
            )
            (self.root / f"m{number}.py").write_text(body + "f0()\n")

    def edit(self, name, old, new, count=-1):
        file = self.root / name
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new, count))

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        subprocess.run(
            ["git", "-C", self.root, *identity, *arguments], check=True, capture_output=True
        )

    def commit(self):
        """Make the project a git repository with one commit."""
        for arguments in (("init",), ("add", "."), ("commit", "-m", "start")):
            self.git(*arguments)

    def scan(self, path="."):
        return scan([self.root / path], SOURCE_CHECKS, root=self.root, all_warnings=True)

    def locations(self, path="."):
        """Scan, and return the path and line of each finding."""
        return [(finding.path, finding.line) for finding in self.scan(path).findings]

    def start_scan(self, **options):
        """Start `mtpcheck scan` in a new process."""
        command = [sys.executable, "-m", "mtpcheck", "scan", self.root, "--format", "json"]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, env=environment, text=True, **pipes, **options)

    def check(self, text):
        """Write and scan a tree. Comments such as `# error: rule` list all expected findings."""
        expected = [
            (name, number, *found.groups())
            for name, content in self.write(text).items()
            for number, line in enumerate(content.splitlines(), 1)
            for found in _EXPECTED.finditer(line)
        ]
        run = self.scan()
        assert [(f.path, f.line, f.severity, f.rule) for f in run.findings] == sorted(expected)
        assert run.stats["files_not_read"] == 0, run.checks[0].notes
        return run


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("MTPCHECK_CACHE", str(tmp_path / "cache"))
    root = tmp_path / "project"
    root.mkdir()
    return Project(root)


@pytest.fixture
def buggy_project(project):
    """A package with one error, at pkg/user.py:5."""
    project.write("""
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
    """)
    return project


@pytest.fixture
def src_project(project):
    """A package under src/, with an error on line 2 of both core.py and sub/user.py."""
    project.write("""
        --- src/pkg/__init__.py
        --- src/pkg/core.py
        def step(a): ...
        step()
        --- src/pkg/sub/user.py
        from pkg.core import step
        step()
    """)
    return project


@pytest.fixture
def command(project, capsys, monkeypatch):
    """Runs `mtpcheck scan` in the project. Returns its status, output and error output."""
    monkeypatch.chdir(project.root)

    def run(*arguments):
        status = main(["scan", *map(str, arguments)])
        return (status, *capsys.readouterr())

    return run


@pytest.fixture
def reported_errors(command):
    """Runs `mtpcheck scan` in the project. Returns the path and line of each error."""

    def run(*arguments):
        _, output, _ = command(*arguments, "--format", "json")
        findings = json.loads(output)["findings"]
        return [(f["path"], f["line"]) for f in findings if f["severity"] == "error"]

    return run
