"""Makes a test item of each check. An item fails where `mtpcheck run` would exit with 1 or 3."""

import tempfile
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from mtpcheck._internal.commands.run_folder import RunFolder
from mtpcheck._internal.commands.single_checks import SingleChecks, short_reason
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.pytest_plugin import NAME
from mtpcheck._internal.pytest_plugin.settings import Settings
from mtpcheck._internal.report.terminal import render_terminal
from mtpcheck._internal.report.text import printable
from mtpcheck._internal.results.model import SOURCE_CHECKS


class ChecksPlugin:
    """The hooks of a session that asked for the checks. Under xdist, each process has its own."""

    def __init__(self, config: pytest.Config, settings: Settings, node_ids: Sequence[str]) -> None:
        """`node_ids` are the command line's arguments that name a check."""
        self._node_ids = node_ids
        self._from_xdist: dict[str, Any] = getattr(config, "workerinput", {})
        self._out = _output_folder(config, self._from_xdist.get("mtpcheck_out") or settings.out)
        process = self._from_xdist.get("workerid")
        self._checks = SingleChecks(settings.engine, settings.plan, self._out, process)
        self._results: list[Path] = []
        self._summary: str | None = None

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

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        prefix, _, check = report.nodeid.partition("::")
        result = self._checks.folder_of(check) / "result.json"
        has_run = prefix == NAME and report.when == "call" and result.exists()
        if has_run and result not in self._results:
            self._results.append(result)

    def pytest_sessionfinish(self) -> None:
        self._checks.close()
        if self._results and not self._from_xdist:  # Under xdist, the controller writes the report.
            self._summary = self._checks.merge_report(self._results)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._summary:
            terminalreporter.write_line(printable(f"mtpcheck: {self._summary}"))


def _output_folder(config: pytest.Config, chosen: Path | str | None) -> Path:
    """Create the output folder. By default it is in pytest's cache, to keep a checkout clean."""
    if chosen is None:
        cache = getattr(config, "cache", None)
        chosen = cache.mkdir(NAME) if cache else tempfile.mkdtemp(prefix="mtpcheck-")
    try:
        return RunFolder(Path(chosen)).path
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
        text = render_terminal(run, self._checks.folder_of(self.name))
        if run.exit_status():
            # The first line is the one that pytest's short summary and JUnit's `message` show.
            pytest.fail(f"{short_reason(run)}\n\n{text}", pytrace=False)
        self.add_report_section("call", NAME, text)
        if run.undecided:
            pytest.skip(short_reason(run))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"mtpcheck {self.name}"
