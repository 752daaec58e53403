"""Chromium, and reports to open in it."""

import shutil
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import pytest

from mtpcheck._internal.commands.run_folder import RunFolder
from mtpcheck._internal.results.result_file import load_run

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
QUIET = (
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
)  # fmt: skip


@pytest.fixture(scope="session")
def sample():
    return Path(__file__).parents[3] / "reports/sample"


@pytest.fixture
def sample_runs(sample):
    """The sample's latest runs, and its earlier ones."""
    names = ("night-3", "faults", "night-1", "night-2")
    runs = [load_run(sample / name / "result.json") for name in names]
    return runs[:2], runs[2:]


@pytest.fixture
def written(tmp_path):
    """Writes a report of some runs, and gives its folder."""

    def write(runs, earlier=()):
        folder = RunFolder(tmp_path / "the report")
        folder.show([(run, folder.path) for run in runs], earlier)
        return folder.path

    return write


@pytest.fixture(scope="session")
def with_markup():
    """Appends some text to every string of a result but those of a fixed vocabulary."""

    def marked(value, markup):
        if is_dataclass(value):
            names = {field.name for field in fields(value)} - {"verdict", "severity", "status"}
            return replace(value, **{n: marked(getattr(value, n), markup) for n in names})
        if isinstance(value, list | tuple):
            return type(value)(marked(item, markup) for item in value)
        if isinstance(value, dict):
            return {key + markup: marked(item, markup) for key, item in value.items()}
        return value + markup if isinstance(value, str) else value

    return marked


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        pytest.skip(f"not run: none of {', '.join(BROWSERS)} is on PATH")
    api = pytest.importorskip("playwright.sync_api", reason="not run: playwright is not installed")
    with api.sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=path, args=QUIET)
        yield launched
        launched.close()


@pytest.fixture
def opened(browser):
    """Opens a report. The test fails if the page logs anything, or asks for any other file."""
    complaints, contexts = [], []

    def open_(folder, fragment="", **options):
        address = (folder / "index.html").as_uri()
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.on("dialog", lambda dialog: complaints.append(dialog.message) or dialog.dismiss())
        page.on("request", lambda r: r.url.startswith(address) or complaints.append(r.url))
        page.goto(address + fragment)
        return page

    yield open_
    for context in contexts:
        context.close()
    assert complaints == []
