"""The pytest plugin. Every pytest run loads this file, so it imports nothing until it is asked."""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from mtpcheck.guard import MetadataGuard

#: What the id of each check starts with, as in `mtpcheck::batch`.
NAME = "mtpcheck"

# Each is `--mtpcheck-NAME` and the ini key `mtpcheck_NAME`, and means what it does in `run`.
_OPTIONS = {
    "python": ("PY", "the interpreter that imports the engine"),
    "checks": ("A,B", "default: all that apply to the engine"),
    "profile": ("NAME", "quick, ci or nightly (default: ci)"),
    "model": ("M", "a checkpoint's folder or hub name (default: a tiny model)"),
    "device": ("D", "default: cpu"),
    "allow-skip": ("A,B", "checks that are skipped, and do not fail, without a verdict"),
    "seed": ("N", "default: --hypothesis-seed, or 0"),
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
    about = "add the checks of this engine as tests; . for the checkout"
    group.addoption("--mtpcheck", metavar="ENGINE", help=about)
    parser.addini(NAME, about)
    for name, (metavar, about) in _OPTIONS.items():
        group.addoption(f"--mtpcheck-{name}", metavar=metavar, help=about)
        parser.addini(f"mtpcheck_{name.replace('-', '_')}", about)
    about = "a setting of the engine; may be repeated"
    group.addoption("--mtpcheck-engine-arg", metavar="K=V", action="append", help=about)
    parser.addini("mtpcheck_engine_args", "settings of the engine, a K=V a line", type="linelist")


def pytest_configure(config: "pytest.Config") -> None:
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)


@pytest.hookimpl(tryfirst=True)  # before xdist starts its workers, so that bad input is said once
def pytest_sessionstart(session: "pytest.Session") -> None:
    config = session.config
    named = [arg for arg in config.args if arg.startswith(f"{NAME}::")]
    if not (config.getoption(NAME) or named or (config.getini(NAME) and _runs_all(config))):
        return
    if int(pytest.__version__.partition(".")[0]) < 8:
        raise pytest.UsageError(f"mtpcheck needs pytest 8 or later, not {pytest.__version__}")
    from mtpcheck._internal.pytest_plugin.checks import Checks
    from mtpcheck._internal.pytest_plugin.settings import read_settings

    settings = read_settings(config, [arg.partition("::")[2] for arg in named])
    config.pluginmanager.register(Checks(config, settings, named), "mtpcheck-checks")


def _runs_all(config: "pytest.Config") -> bool:
    """Someone who runs one file or folder of tests does not wait for the checks."""
    here = config.invocation_params.dir
    paths = config.getoption("file_or_dir") or ["."]
    return any((here / path).resolve() == config.rootpath.resolve() for path in paths)


@pytest.fixture
def metadata_guard() -> "type[MetadataGuard]":
    """`with metadata_guard(drafter=kept): ...` fails if the block changes `kept`."""
    from mtpcheck.guard import MetadataGuard

    return MetadataGuard
