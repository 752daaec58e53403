"""Runs each property on every engine, and makes engines that have a bug."""

import importlib.util
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from mtpcheck.testing import Engine, NotRunError

from .engines import MARKS, RELEASES


@pytest.fixture(autouse=True)
def _repeatable(draws_fixed_by_seed):
    """With `@seed`, every run of CI then plays the same scenarios."""


@pytest.fixture(scope="session")
def engine_named(mtpcheck_engine_factory):
    """Gives a function that returns an engine. Each is started once for all the tests."""

    def get(name):
        try:
            return mtpcheck_engine_factory(name, fallback=RELEASES[name])
        except NotRunError as error:  # FastDeploy is not on PyPI, and may not have been cloned.
            if name != "fastdeploy":
                raise
            pytest.skip(f"not run: {error}")

    return get


@pytest.fixture(
    scope="session", params=[pytest.param(name, marks=MARKS[name]) for name in RELEASES]
)
def mtpcheck_engine(request, engine_named):
    """A project with one engine needs no such fixture, as mtpcheck's plugin has one."""
    return engine_named(request.param)


@pytest.fixture
def reference_with_bug(tmp_path):
    """Gives a function that starts a copy of the reference engine, with one edit to its source."""
    package = Path(importlib.util.find_spec("mtpref").origin).parent

    def start(file, old, new):
        copy = shutil.copytree(
            package, tmp_path / package.name, ignore=shutil.ignore_patterns("*.pyc")
        )
        source = (copy / file).read_text()
        assert source.count(old) == 1
        (copy / file).write_text(source.replace(old, new))
        return engines.enter_context(Engine(tmp_path))

    with ExitStack() as engines:
        yield start
