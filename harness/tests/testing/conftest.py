"""Engines for the tests of `mtpcheck.testing` and of scenario files."""

import json

import pytest

from mtpcheck.testing import Engine
from mtpcheck_testkit.toy_engine import TOY_BACKEND, TOY_ENGINE, write_distribution


@pytest.fixture(scope="package")
def reference():
    with Engine("reference") as engine:
        yield engine


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """Gives a function that writes a checkout of the toy engine with (old, new) edits."""
    site = write_distribution(tmp_path, "toy_backend", TOY_BACKEND, {"toy": "toy_backend:Toy"})
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=":")
    monkeypatch.setenv("MTPCHECK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.chdir(tmp_path)

    def write(*edits):
        source = TOY_ENGINE
        for old, new in edits:
            assert old in source
            source = source.replace(old, new)
        (tmp_path / "checkout/toy").mkdir(parents=True, exist_ok=True)
        (tmp_path / "checkout/toy/__init__.py").write_text(source)
        return tmp_path / "checkout"

    return write


@pytest.fixture
def scenario_file(tmp_path):
    """Gives a function that writes text, or else data as JSON, into the folder `scenarios`."""

    def write(content, name="case.json"):
        path = tmp_path / "scenarios" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    return write
