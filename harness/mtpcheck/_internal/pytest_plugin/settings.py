"""From pytest's options and ini keys to an engine and a plan. An option wins over its key."""

import argparse
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import pytest
from hypothesis import settings as hypothesis_settings

from mtpcheck._internal.cli.engine_options import PROFILES, job_count, seconds, setting
from mtpcheck._internal.cli.options import check_names
from mtpcheck._internal.commands.run import Plan
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.engines import Engine, find_engine, is_name
from mtpcheck._internal.install.worker_pool import DEFAULT_TIMEOUT
from mtpcheck._internal.report.text import printable
from mtpcheck._internal.results.model import CHECKS
from mtpcheck._internal.results.replay import EngineChoice

T = TypeVar("T")


@dataclass(frozen=True)
class Settings:
    engine: Engine
    plan: Plan
    out: Path | None


def read_settings(config: pytest.Config, named: Sequence[str]) -> Settings:
    """`named` are the checks whose ids stand on the command line."""
    try:
        return _read(_Given(config), named)
    except (UsageError, argparse.ArgumentTypeError) as error:
        raise pytest.UsageError(printable(f"mtpcheck: {error}")) from None


class _Given:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config

    def value(self, name: str, parse: Callable[[str], T]) -> T | None:
        text = str(self.config.getoption(name) or self.config.getini(name))
        try:
            return parse(text) if text else None
        except (ValueError, argparse.ArgumentTypeError) as error:
            as_option = self.config.getoption(name)
            place = f"--{name.replace('_', '-')}" if as_option else f"the ini key {name}"
            raise UsageError(f"{place}: {error}") from None

    def start(self, name: str) -> Path:
        """An option's path starts in the working folder, and an ini key's beside its file."""
        config = self.config
        if config.inipath and not config.getoption(name):
            return config.inipath.parent
        return config.invocation_params.dir

    def path(self, name: str, is_name: Callable[[str], bool] = lambda text: False) -> str | None:
        start = self.start(name)
        return self.value(name, lambda t: t if is_name(t) or t[0] == "~" else str(start / t))

    def path_or_name(self, name: str) -> str | None:
        """What is not there as a path may be a command, or a model on the hub."""
        return self.path(name, lambda text: not (self.start(name) / text).exists())


def _read(given: _Given, named: Sequence[str]) -> Settings:
    config, names = given.config, check_names(CHECKS)
    engine = given.path("mtpcheck", is_name)
    if engine is None:
        raise UsageError("name the engine, with --mtpcheck=ENGINE or the ini key mtpcheck")
    args = [*config.getini("mtpcheck_engine_args"), *(config.option.mtpcheck_engine_arg or ())]
    choice = EngineChoice(
        engine,
        given.path_or_name("mtpcheck_python"),
        given.path_or_name("mtpcheck_model"),
        given.value("mtpcheck_device", str),
        dict(map(setting, args)),
    )
    baseline, out = (given.path(name) for name in ("mtpcheck_baseline", "mtpcheck_out"))
    plan = Plan(
        names(",".join(named)) if named else given.value("mtpcheck_checks", names),
        given.value("mtpcheck_profile", _profile) or "ci",
        _seed(given),
        given.value("mtpcheck_allow_skip", names) or (),
        given.value("mtpcheck_timeout", seconds) or DEFAULT_TIMEOUT,
        Path(baseline).expanduser() if baseline else None,
        database=hypothesis_settings().database,
        jobs=given.value("mtpcheck_jobs", job_count),
    )
    return Settings(find_engine(choice), plan, Path(out).expanduser() if out else None)


def _profile(text: str) -> str:
    if text not in PROFILES:
        raise ValueError(f"no profile {text!r}; choose from {', '.join(PROFILES)}")
    return text


def _seed(given: _Given) -> int:
    theirs = given.config.getoption("--hypothesis-seed", None)
    if theirs is None or given.config.getoption("mtpcheck_seed"):
        return given.value("mtpcheck_seed", int) or 0
    try:
        return int(theirs)
    except ValueError:  # Hypothesis takes any text
        return zlib.crc32(theirs.encode())
