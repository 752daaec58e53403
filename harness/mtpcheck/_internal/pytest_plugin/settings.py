"""Reads the engine and the plan from pytest's options and ini keys. An option overrides its key."""

import argparse
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import pytest
from hypothesis import settings as hypothesis_settings

from mtpcheck._internal.cli.engine_options import PROFILES, engine_setting, job_count, seconds
from mtpcheck._internal.cli.options import check_names
from mtpcheck._internal.commands.gate.revision import revision_of
from mtpcheck._internal.commands.own_scenarios.files import read_scenario_files
from mtpcheck._internal.commands.plan import Plan, check_selection
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.checkpoints import TINY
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


@dataclass(frozen=True)
class FixtureSettings:
    #: Its `engine` is empty if the session names none.
    choice: EngineChoice
    timeout: float
    allow_skip: tuple[str, ...]


def read_settings(config: pytest.Config, named: Sequence[str]) -> Settings:
    """Read the settings. `named` has the checks whose node ids are on the command line."""
    with _as_usage_error():
        return _read(_OptionReader(config), named)


def read_fixture_settings(config: pytest.Config) -> FixtureSettings:
    """The fixtures take the engine of the checks, unless they are given their own."""
    reader, keys = _OptionReader(config), ("mtpcheck_engine", "mtpcheck")
    key = next(
        (key for source in (config.getoption, config.getini) for key in keys if source(key)), None
    )
    with _as_usage_error():
        return FixtureSettings(
            _engine_choice(reader, (key and reader.path(key, is_name)) or ""),
            reader.value("mtpcheck_timeout", seconds) or DEFAULT_TIMEOUT,
            reader.value("mtpcheck_allow_skip", check_names(CHECKS)) or (),
        )


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except (UsageError, argparse.ArgumentTypeError) as error:
        raise pytest.UsageError(printable(f"mtpcheck: {error}")) from None


class _OptionReader:
    """Looks a setting up among the options, and then among the ini keys."""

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

    def base_folder(self, name: str) -> Path:
        """Return the base of a relative path: the ini file's folder, or else the working one."""
        config = self.config
        if config.inipath and not config.getoption(name):
            return config.inipath.parent
        return config.invocation_params.dir

    def path(self, name: str, is_name: Callable[[str], bool] = lambda text: False) -> str | None:
        """Read a path, and make it absolute unless it starts with `~` or `is_name` accepts it."""
        base = self.base_folder(name)

        def resolve(text: str) -> str:
            return text if is_name(text) or text.startswith("~") else str(base / text)

        return self.value(name, resolve)

    def path_or_name(self, name: str) -> str | None:
        """Read a path. If no such file exists, the text may name a command or a hub model."""
        return self.path(name, lambda text: not (self.base_folder(name) / text).exists())

    def model(self) -> str | None:
        """Read the model. In `tiny:CONFIG.json`, a relative path follows the prefix."""
        text = self.path_or_name("mtpcheck_model")
        if text and text.startswith(TINY):
            source = text.removeprefix(TINY)
            config = self.base_folder("mtpcheck_model") / source
            if source and not source.isidentifier() and config.exists():
                return f"{TINY}{config}"
        return text


def _read(reader: _OptionReader, named: Sequence[str]) -> Settings:
    config, parse_checks = reader.config, check_names(CHECKS)
    engine = reader.path("mtpcheck", is_name)
    if engine is None:
        raise UsageError(
            "name the engine, with --mtpcheck=ENGINE or the ini key mtpcheck. To run only your own "
            "tests on it, and none of the checks, use --mtpcheck-engine=ENGINE."
        )
    choice = _engine_choice(reader, engine)
    if named and config.getoption("mtpcheck_checks"):  # Neither of the two may drop the other's.
        named = [*named, config.getoption("mtpcheck_checks")]
    since = config.getoption("mtpcheck_since")  # An empty option turns the ini key off.
    baseline, out = (reader.path(name) for name in ("mtpcheck_baseline", "mtpcheck_out"))
    plan = Plan(
        parse_checks(",".join(named)) if named else reader.value("mtpcheck_checks", parse_checks),
        reader.value("mtpcheck_profile", _parse_profile) or "ci",
        _seed(reader),
        reader.value("mtpcheck_allow_skip", parse_checks) or (),
        reader.value("mtpcheck_timeout", seconds) or DEFAULT_TIMEOUT,
        Path(baseline).expanduser() if baseline else None,
        database=hypothesis_settings().database,
        jobs=reader.value("mtpcheck_jobs", job_count),
        since=(config.getini("mtpcheck_since") if since is None else since) or None,
        scenarios=read_scenario_files(_scenario_paths(config)),
        only_scenarios=bool(config.option.mtpcheck_scenario),
    )
    check_selection(plan)
    found = find_engine(choice)
    if plan.since:
        revision_of(found, plan.since)  # An unknown revision is refused once, not by each check.
    return Settings(found, plan, Path(out).expanduser() if out else None)


def _engine_choice(reader: _OptionReader, engine: str) -> EngineChoice:
    config = reader.config
    args = [*config.getini("mtpcheck_engine_args"), *(config.option.mtpcheck_engine_arg or ())]
    return EngineChoice(
        engine,
        reader.path_or_name("mtpcheck_python"),
        reader.model(),
        reader.value("mtpcheck_device", str),
        dict(map(engine_setting, args)),
    )


def _scenario_paths(config: pytest.Config) -> list[Path]:
    if given := config.option.mtpcheck_scenario:
        return [config.invocation_params.dir / Path(text).expanduser() for text in given]
    return list(config.getini("mtpcheck_scenarios"))


def _parse_profile(text: str) -> str:
    if text not in PROFILES:
        raise ValueError(f"no profile {text!r}; choose from {', '.join(PROFILES)}")
    return text


def _seed(reader: _OptionReader) -> int:
    """Choose the seed: `--mtpcheck-seed`, then `--hypothesis-seed`, then the ini key, then 0."""
    hypothesis_seed = reader.config.getoption("--hypothesis-seed", None)
    if hypothesis_seed is None or reader.config.getoption("mtpcheck_seed"):
        return reader.value("mtpcheck_seed", int) or 0
    try:
        return int(hypothesis_seed)
    except ValueError:  # Hypothesis accepts any text as a seed.
        return zlib.crc32(hypothesis_seed.encode())
