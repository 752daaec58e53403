"""The pytest plugin, which adds an engine's checks to a test session as tests.

Every pytest run loads this file, so it only declares options, and imports the rest of mtpcheck once
a session asks for the checks. `settings` reads the options, and `checks` makes the test items.
"""

import os
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from mtpcheck.guard import MetadataGuard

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
    "out": ("DIR", "for the report and the replay files (default: in pytest's cache)"),
    "timeout": ("SECONDS", "after which a scenario counts as hung (default: 60)"),
    "jobs": ("N", "scenarios to run at once (default: by the cores, or 1 under xdist)"),
}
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
    parser.addini("mtpcheck_engine_args", "settings of the engine, a K=V a line", type="linelist")


def pytest_configure(config: "pytest.Config") -> None:
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)


# This runs before xdist starts its workers, so that bad input is reported only once.
@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: "pytest.Session") -> None:
    config = session.config
    node_ids = [arg for arg in config.args if arg.startswith(f"{NAME}::")]
    is_asked = bool(node_ids or config.getoption(NAME)) or _has_own_options(config)
    if not (is_asked or (config.getini(NAME) and _runs_whole_project(config))):
        return
    if int(pytest.__version__.partition(".")[0]) < 8:
        raise pytest.UsageError(f"mtpcheck needs pytest 8 or later, not {pytest.__version__}")
    from mtpcheck._internal.pytest_plugin.checks import ChecksPlugin
    from mtpcheck._internal.pytest_plugin.settings import read_settings

    settings = read_settings(config, [arg.partition("::")[2] for arg in node_ids])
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

    options = ["--mtpcheck", *(f"--mtpcheck-{name}" for name in (*_OPTIONS, "engine-arg"))]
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


@pytest.fixture
def metadata_guard() -> "type[MetadataGuard]":
    """`with metadata_guard(drafter=kept): ...` fails if the block changes `kept`."""
    from mtpcheck.guard import MetadataGuard

    return MetadataGuard
