"""Fixtures that write a report, and open it in Chromium."""

import shutil

import pytest

from mtpcheck._internal.commands.run_folder import RunFolder
from mtpcheck._internal.results.result_file import load_run
from mtpcheck_testkit.stored_results import SAMPLE

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
CHROMIUM_FLAGS = (
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
)  # fmt: skip


@pytest.fixture
def sample_runs():
    """The sample's latest runs, and its earlier ones."""
    names = ("night-3", "faults", "night-1", "night-2")
    runs = [load_run(SAMPLE / name / "result.json") for name in names]
    return runs[:2], runs[2:]


@pytest.fixture
def write_report(tmp_path):
    """Writes a report of some runs, and gives its folder."""

    def write(runs, earlier=()):
        folder = RunFolder(tmp_path / "the report")
        folder.write_reports([(run, folder.path) for run in runs], earlier)
        return folder.path

    return write


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        pytest.skip(f"not run: none of {', '.join(BROWSERS)} is on PATH")
    api = pytest.importorskip("playwright.sync_api", reason="not run: playwright is not installed")
    with api.sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)
        yield launched
        launched.close()


@pytest.fixture
def open_page(browser):
    """Opens a report. The test fails if the page logs anything, or requests any other file."""
    problems, contexts = [], []

    def open_(folder, fragment="", **options):
        url = (folder / "index.html").as_uri()
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("dialog", lambda dialog: problems.append(dialog.message) or dialog.dismiss())
        page.on("request", lambda r: r.url.startswith(url) or problems.append(r.url))
        page.goto(url + fragment)
        return page

    yield open_
    for context in contexts:
        context.close()
    assert problems == []
