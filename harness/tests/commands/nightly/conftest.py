"""Runs `mtpcheck nightly --cpu` in a scratch folder that has its own `gpu_tests/`."""

from types import SimpleNamespace

import pytest

from mtpcheck._internal.cli.main import main
from mtpcheck._internal.commands import budget
from mtpcheck._internal.search import search


@pytest.fixture
def gpu_test_file(tmp_path, monkeypatch):
    """Changes into a scratch folder. Gives the only file in its `gpu_tests/`, which passes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # plugins would take most of the time
    file = tmp_path / "gpu_tests/test_gpu.py"
    file.parent.mkdir()
    file.write_text("def test_kernel(): pass")
    return file


@pytest.fixture
def nightly(gpu_test_file, capsys):
    """Runs the command. Gives its `status` and `output`."""

    def run(*args):
        status = main(["nightly", "--cpu", *map(str, args)])
        return SimpleNamespace(status=status, output="".join(capsys.readouterr()))

    return run


@pytest.fixture
def clock(monkeypatch):
    """Gives budgets and searches a clock that stands still until the test sets its `now`."""
    clock = SimpleNamespace(now=0.0)
    for module in (budget, search):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock
