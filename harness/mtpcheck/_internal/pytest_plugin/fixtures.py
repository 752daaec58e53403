"""The engines that the fixtures give to a session's own tests."""

import json
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import pytest

from mtpcheck._internal.commands.replay_engine import python_for_checkout
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.engines import find_engine, is_name
from mtpcheck._internal.pytest_plugin.settings import read_fixture_settings
from mtpcheck._internal.report.text import printable
from mtpcheck._internal.results.baseline_paths import PROJECT_MARKERS
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.testing.engine import Engine
from mtpcheck._internal.testing.not_run import NotRunError


class _FixtureEngine(Engine):
    """Skips a test that gets no verdict, if `--mtpcheck-allow-skip` names its law."""

    allowed_skips: Collection[str] = ()

    def _not_run(self, law: str, reason: str) -> NoReturn:
        __tracebackhide__ = True
        if law in self.allowed_skips:
            pytest.skip(printable(f"not run: {reason}"))
        super()._not_run(law, reason)


class EngineFactory:
    """Gives one engine for each combination of arguments, and ends them all with the session."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self._settings = config, read_fixture_settings(config)
        self._engines: dict[str, Engine] = {}
        self._checkout = cache(self._find_checkout)

    def __call__(
        self,
        name: str | None = None,
        *,
        fallback: str | None = None,
        model: str | os.PathLike[str] | None = None,
        device: str | None = None,
        engine_args: Mapping[str, Any] | None = None,
    ) -> Engine:
        """Return the session's engine, with these arguments in place of the session's own.

        `name` is the kind of engine that the test is about, and no other is accepted. `fallback`
        is the ENGINE to use if the session names none, and does not run in a checkout.
        """
        __tracebackhide__ = True
        usual = self._settings.choice
        choice = replace(
            usual,
            engine=usual.engine or self._checkout(name) or fallback or "",
            model=usual.model if model is None else os.fspath(model),
            device=device or usual.device,
            args={**usual.args, **(engine_args or {})},
        )
        if not choice.engine:
            raise NotRunError(
                f"no engine is named, and the tests are not in a checkout of {name or 'one'}. "
                "Name it with --mtpcheck-engine=ENGINE, or with the ini key mtpcheck_engine."
            )
        key = json.dumps(asdict(choice), sort_keys=True)
        if key not in self._engines:
            self._engines[key] = self._open(choice)
        engine = self._engines[key]
        if name not in (None, engine.name):
            raise NotRunError(
                f"this test is about {name}, but the session's engine is {engine.name}"
            )
        return engine

    def close(self) -> None:
        for engine in self._engines.values():
            engine.close()

    def _open(self, choice: EngineChoice) -> Engine:
        __tracebackhide__ = True
        engine = _FixtureEngine(
            choice.engine,
            python=choice.python or _python_for(choice.engine),
            model=choice.model,
            device=choice.device,
            engine_args=choice.args,
            timeout=self._settings.timeout,
        )
        engine.allowed_skips = self._settings.allow_skip
        return engine

    def _find_checkout(self, name: str | None) -> str | None:
        """Find the checkout that holds the tests, or else the one that pytest was started in."""
        for folder in dict.fromkeys(self._possible_roots()):
            with suppress(UsageError):
                if name in (None, find_engine(EngineChoice(str(folder))).spec.name):
                    return str(folder)
        return None

    def _possible_roots(self) -> Iterator[Path]:
        here = self._config.invocation_params.dir
        tests = [(here / arg.partition("::")[0]).resolve() for arg in self._config.args]
        for start in (*tests, here):
            for folder in (start, *start.parents):
                if any(os.path.exists(folder / marker) for marker in PROJECT_MARKERS):  # noqa: PTH110
                    yield folder
        yield from (self._config.rootpath, here)


def _python_for(engine: str) -> str | None:
    """Look for an interpreter that has a checkout's dependencies, as `mtpcheck replay` does."""
    if is_name(engine):
        return None
    with suppress(UsageError):  # The engine then says what is wrong.
        return python_for_checkout(engine, lambda text: None)
    return None
