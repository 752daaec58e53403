import re
import textwrap

import pytest

from mtpcheck._internal.cli.main import main
from mtpcheck._internal.results.model import SOURCE_CHECKS
from mtpcheck._internal.static.scan import scan

_FILE = re.compile(r"^--- (\S+)\n", re.M)
_EXPECTED = re.compile(r"# (error|warning): ([\w-]+)")


class Project:
    """A small tree on disk. In its text, a line `--- path` starts a file."""

    def __init__(self, root):
        self.root = root

    def write(self, text):
        parts = _FILE.split(textwrap.dedent(text).lstrip("\n"))
        files = dict(zip(parts[1::2], parts[2::2], strict=True)) or {"main.py": parts[0]}
        for name, content in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(content, encoding="utf-8")
        return files

    def scan(self, path="."):
        return scan([self.root / path], SOURCE_CHECKS, root=self.root)

    def check(self, text):
        """The findings must be just those that comments such as `# error: rule` announce."""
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
def command(project, capsys, monkeypatch):
    """Runs `mtpcheck scan` in the project. Gives its status, output and error output."""
    monkeypatch.chdir(project.root)

    def run(*arguments):
        status = main(["scan", *map(str, arguments)])
        return (status, *capsys.readouterr())

    return run
