"""The pytest plugin. It adds an engine's checks to a session, and has fixtures for its own tests.

Every pytest run loads this file, so it only declares options, and imports the rest of mtpcheck once
a session asks for the checks or a fixture. `settings` reads the options, `checks` makes the test
items, and `fixtures` opens the engines.
"""

import os
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from mtpcheck.guard import MetadataGuard
    from mtpcheck.testing import Engine

#: The first part of each check's node id, as in `mtpcheck::batch`.
NAME = "mtpcheck"

#: The metavar and help of each option. It is `--mtpcheck-NAME` on the command line and
#: `mtpcheck_NAME` in an ini file, and means what it does in `mtpcheck run`.
_OPTIONS = {
    "python": ("PY", "the interpreter that imports the engine"),
    "checks": ("A,B", "default: all that apply to the engine"),
    "profile": ("NAME", "quick, ci or nightly (default: ci)"),
    "model": ("M", "a checkpoint's folder or hub name, or tiny:ARCH (default: a tiny model)"),
    "device": ("D", "default: cpu"),
    "allow-skip": ("A,B", "checks that are skipped, and do not fail, without a verdict"),
    "seed": ("N", "default: --hypothesis-seed, or 0"),
    "since": ("REV", "fail only on what is worse than at this git revision"),
    "baseline": ("FILE", "findings that are known"),
    "out": ("DIR", "the folder for the report and the replay files (default: in pytest's cache)"),
    "timeout": ("SECONDS", "the time after which a scenario counts as hung (default: 60)"),
    "jobs": ("N", "scenarios to run at once (default: up to 4, or 1 under xdist)"),
}
#: The options that also apply to the fixtures. Beside `--mtpcheck-engine`, they ask for no check.
_FIXTURE_OPTIONS = ("python", "model", "device", "engine-arg", "timeout", "allow-skip")
_ENGINE_FIXTURES = {"mtpcheck_engine", "mtpcheck_engine_factory"}
_CONFTEST_ADVICE = """\
mtpcheck: this Python cannot import the project's conftest.py, and mtpcheck does not need it.
Add --noconftest to the command. The engine runs in a process of its own, under the Python that
--mtpcheck-python names."""
_MARKERS = (
    "mtpcheck: a check of mtpcheck",
    "mtpcheck_source: a check that reads the engine's source",
    "mtpcheck_law: a check that runs the engine's code",
)


def pytest_addoption(parser: "pytest.Parser") -> None:
    group = parser.getgroup(NAME, "multi-token prediction checks")
    help_text = "add the checks of this engine as tests; . for the checkout"
    group.addoption("--mtpcheck", metavar="ENGINE", help=help_text)
    parser.addini(NAME, help_text)
    for name, (metavar, help_text) in _OPTIONS.items():
        group.addoption(f"--mtpcheck-{name}", metavar=metavar, help=help_text)
        parser.addini(f"mtpcheck_{name.replace('-', '_')}", help_text)
    help_text = "a setting of the engine; may be repeated"
    group.addoption("--mtpcheck-engine-arg", metavar="K=V", action="append", help=help_text)
    parser.addini(
        "mtpcheck_engine_args", "settings of the engine, one K=V per line", type="linelist"
    )
    help_text = "have the laws play only this scenario file or folder; may be repeated"
    group.addoption("--mtpcheck-scenario", metavar="PATH", action="append", help=help_text)
    help_text = "scenario files or folders, which the laws play besides their own scenarios"
    parser.addini("mtpcheck_scenarios", help_text, type="paths")
    help_text = "the engine of the mtpcheck_engine fixture; this adds no check"
    group.addoption("--mtpcheck-engine", metavar="ENGINE", help=help_text)
    parser.addini("mtpcheck_engine", help_text)


# Older versions of pytest, which must be able to load this file, lack `wrapper=True`.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: "pytest.Config", args: list[str]
) -> Generator[None, Any, None]:
    """An engine's conftest.py often imports the engine, which mtpcheck's Python does not have."""
    failure = (yield).excinfo
    if failure and failure[0].__name__ == "ConftestImportFailure":
        paths = [early_config.invocation_params.dir / arg.partition("::")[0] for arg in args]
        if any(arg.startswith(f"--{NAME}") for arg in args) or any(map(_uses_fixtures, paths)):
            print(_CONFTEST_ADVICE, end="\n\n", file=sys.stderr)


def _uses_fixtures(path: Path) -> bool:
    with suppress(OSError):
        return path.suffix == ".py" and b"mtpcheck_engine" in path.read_bytes()
    return False


def pytest_configure(config: "pytest.Config") -> None:
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)


# This runs before xdist starts its workers, so that bad input is reported only once.
@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: "pytest.Session") -> None:
    config = session.config
    node_ids = [arg for arg in config.args if arg.startswith(f"{NAME}::")]
    named = [arg.partition("::")[2] for arg in node_ids]
    if NAME in config.args and not (config.invocation_params.dir / NAME).exists():
        node_ids.append(NAME)  # It stands for all checks, unless it is a path.
    is_asked = bool(node_ids or config.getoption(NAME)) or _has_own_options(config)
    if not (is_asked or (config.getini(NAME) and _runs_whole_project(config))):
        return
    if int(pytest.__version__.partition(".")[0]) < 8:
        raise pytest.UsageError(f"mtpcheck needs pytest 8 or later, not {pytest.__version__}")
    from mtpcheck._internal.pytest_plugin.checks import ChecksPlugin
    from mtpcheck._internal.pytest_plugin.settings import read_settings

    settings = read_settings(config, named)
    plugin = ChecksPlugin(config, settings, node_ids, is_asked)
    config.pluginmanager.register(plugin, "mtpcheck-checks")


def _has_own_options(config: "pytest.Config") -> bool:
    """Say whether this session was given an option of mtpcheck, and so must run checks.

    One that stands only in the ini file's `addopts` is a default for all sessions, like an ini key.
    """
    given = [*map(str, config.invocation_params.args), *os.getenv("PYTEST_ADDOPTS", "").split()]
    defaults = config.getini("addopts")

    def is_in(args: list[str], option: str) -> bool:
        return any(arg.partition("=")[0] == option for arg in args)

    names = {*_OPTIONS, "engine-arg", "scenario"}
    if config.getoption("mtpcheck_engine") or config.getini("mtpcheck_engine"):
        names.difference_update(_FIXTURE_OPTIONS)
    options = ["--mtpcheck", *(f"--mtpcheck-{name}" for name in names)]
    if any(
        is_in(given, o) or not is_in(defaults, o)
        for o in options
        if config.getoption(o) is not None
    ):
        return True
    # Of the keys that `-o` can override, these name what to run. An empty value turns one off.
    overrides = [text for text in config.getoption("override_ini") or () if text not in defaults]
    keys = (text.partition("=")[0] for text in overrides if not text.endswith("="))
    return any(key in (NAME, "mtpcheck_checks", "mtpcheck_since") for key in keys)


def _runs_whole_project(config: "pytest.Config") -> bool:
    """Say whether pytest was asked for the whole project.

    The ini key adds the checks only then, so that running one file of tests does not wait for them.
    """
    working_folder = config.invocation_params.dir
    paths = config.getoption("file_or_dir") or ["."]
    return any((working_folder / path).resolve() == config.rootpath.resolve() for path in paths)


def pytest_itemcollected(item: "pytest.Item") -> None:
    """Lift Hypothesis's limits on time from a property that uses an engine.

    Its first example waits for the engine's import, and the engine has a time-out of its own.
    """
    if _ENGINE_FIXTURES.isdisjoint(getattr(item, "fixturenames", ())):
        return
    test = getattr(item, "function", None)
    # Hypothesis's own plugin changes a test's settings through this attribute too.
    if own := getattr(test, "_hypothesis_internal_use_settings", None):
        from hypothesis import HealthCheck, settings

        suppressed = {*own.suppress_health_check, HealthCheck.too_slow}
        relaxed = settings(own, deadline=None, suppress_health_check=suppressed)
        vars(test)["_hypothesis_internal_use_settings"] = relaxed


@pytest.fixture(scope="session")
def mtpcheck_engine_factory(pytestconfig: "pytest.Config") -> "Iterator[Callable[..., Engine]]":
    """A function that gives the session's engine with another model, device or engine_args."""
    from mtpcheck._internal.pytest_plugin.fixtures import EngineFactory

    with closing(EngineFactory(pytestconfig)) as factory:
        yield factory


@pytest.fixture(scope="session")
def mtpcheck_engine(mtpcheck_engine_factory: "Callable[..., Engine]") -> "Engine":
    """The `mtpcheck.testing.Engine` that the options name, or that of the checkout."""
    return mtpcheck_engine_factory()


@pytest.fixture
def metadata_guard() -> "type[MetadataGuard]":
    """`with metadata_guard(drafter=kept): ...` fails if the block changes `kept`."""
    from mtpcheck.guard import MetadataGuard

    return MetadataGuard
