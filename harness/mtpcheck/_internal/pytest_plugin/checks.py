"""Makes a test item of each check. An item fails where `mtpcheck run` would exit with 1 or 3."""

import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from mtpcheck._internal.commands.run_folder import FolderInUseError, RunFolder
from mtpcheck._internal.commands.single_checks import SingleChecks, short_reason
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.pytest_plugin import NAME
from mtpcheck._internal.pytest_plugin.settings import Settings
from mtpcheck._internal.report.text import printable
from mtpcheck._internal.results.model import SOURCE_CHECKS


class ChecksPlugin:
    """The hooks of a session that asked for the checks. Under xdist, each process has its own."""

    def __init__(
        self, config: pytest.Config, settings: Settings, node_ids: Sequence[str], is_asked: bool
    ) -> None:
        """`node_ids` are the command line's arguments that name a check.

        `is_asked` is false if only the ini file brought the checks in.
        """
        self._config, self._node_ids, self._is_asked = config, node_ids, is_asked
        self._from_xdist: dict[str, Any] = getattr(config, "workerinput", {})
        # Only the process that writes the report claims its folder.
        self._folder: RunFolder | None = None
        if not (
            self._from_xdist or config.option.collectonly or config.getoption("setuponly", False)
        ):
            self._folder = _output_folder(config, settings.out)
        self._out = (
            self._folder.path if self._folder else Path(self._from_xdist.get("mtpcheck_out", ""))
        )
        process = self._from_xdist.get("workerid")
        self._checks = SingleChecks(settings.engine, settings.plan, self._out, process)
        self._selected: list[str] = []
        self._started: set[str] = set()
        self._summary: list[str] = []

    def pytest_report_header(self) -> str:
        return printable(f"mtpcheck: {self._checks.describe()}")

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["mtpcheck_out"] = str(self._out)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        """Hide the checks' node ids from pytest, which would look for a file of that name."""
        session.config.args = [arg for arg in session.config.args if arg not in self._node_ids]
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session) and report.passed:
            path = collector.config.rootpath / NAME
            report.result.append(
                _CheckCollector.from_parent(
                    collector, name=NAME, nodeid=NAME, path=path, checks=self._checks
                )
            )
        return report

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not self._from_xdist:
            self._select([item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._select(ids)

    def _select(self, node_ids: Sequence[str]) -> None:
        """Note the selected checks. Other tests must not pass in place of all of them.

        A selection by `--lf` or by a plugin that splits the tests may rightly leave no check.
        """
        self._selected = [name for name in self._checks.names if f"{NAME}::{name}" in node_ids]
        option = self._config.option
        is_filtered = option.keyword or option.markexpr or option.deselect
        is_partial = self._config.getoption("lf", False) or self._config.getoption(
            "stepwise", False
        )
        if self._is_asked and is_filtered and not is_partial and not self._selected:
            raise pytest.UsageError(
                f"mtpcheck: checks were asked for ({', '.join(self._checks.names)}), "
                "but -k, -m or --deselect leaves none of them"
            )

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        prefix, _, check = report.nodeid.partition("::")
        if prefix == NAME and report.when == "setup" and report.passed:
            self._started.add(check)

    def pytest_sessionfinish(self) -> None:
        self._checks.close()
        if self._folder is None:
            return
        with self._folder:
            if self._selected:
                self._summary = self._checks.merge_report(self._selected, self._started)
            else:
                self._summary = ["no check was selected"]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for line in self._summary:
            terminalreporter.write_line(printable(f"mtpcheck: {line}"))


def _output_folder(config: pytest.Config, chosen: Path | None) -> RunFolder:
    """Claim the output folder. By default it is in pytest's cache, to keep a checkout clean."""
    cache = getattr(config, "cache", None)
    try:
        if chosen:
            return RunFolder(chosen)
        if cache:
            with suppress(FolderInUseError):  # Sessions in one checkout may run side by side.
                return RunFolder(cache.mkdir(NAME), keep_run=True)
        return RunFolder(Path(tempfile.mkdtemp(prefix="mtpcheck-")))
    except UsageError as error:
        raise pytest.UsageError(printable(f"mtpcheck: {error}")) from None


class _CheckCollector(pytest.Collector):
    def __init__(self, *, checks: SingleChecks, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._checks = checks

    def collect(self) -> Iterator[pytest.Item]:
        for name in self._checks.names:
            yield _CheckItem.from_parent(self, name=name, checks=self._checks)


class _CheckItem(pytest.Item):
    def __init__(self, *, checks: SingleChecks, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._checks = checks
        self.add_marker(NAME)
        self.add_marker("mtpcheck_source" if self.name in SOURCE_CHECKS else "mtpcheck_law")

    def runtest(self) -> None:
        try:
            run = self._checks.run(self.name)
        except UsageError as error:
            raise pytest.fail.Exception(printable(str(error)), pytrace=False) from None
        if run.interrupted:
            raise KeyboardInterrupt
        text = self._checks.render(self.name, run)
        if run.exit_status():
            # The first line is the one that pytest's short summary and JUnit's `message` show.
            pytest.fail(f"{short_reason(run)}\n\n{text}", pytrace=False)
        self.add_report_section("call", NAME, text)
        if run.undecided:
            pytest.skip(short_reason(run))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"mtpcheck {self.name}"
