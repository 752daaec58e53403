"""Times how soon a report of 5,000 findings is usable in Chromium, compared with pytest-html.

    pip install -e ".[dev,bench]" && python benchmarks/report.py

The findings are copies of those in reports/sample, with their pictures. pytest-html gets one failed
test with the same text for each. The exit status is 1 if mtpcheck's median is over 2 seconds.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from itertools import cycle
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from mtpcheck._internal.report.text import finding_text
from mtpcheck._internal.results.model import Run
from mtpcheck._internal.results.result_file import dump_run, load_run

TARGET_SECONDS = 2.0
SAMPLE = Path(__file__).parents[1] / "reports/sample"
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
PYTEST_MODULE = """
import json, pytest
TEXTS = json.load(open("texts.json"))

@pytest.mark.parametrize("number", range(len(TEXTS)))
def test_finding(number):
    pytest.fail(TEXTS[number], pytrace=False)
"""
# The scripts below read the clock two animation frames after their work, when the browser has
# painted it. Times are counted from the start of the navigation.
PAINTED = """const painted = async () => {
  await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
  return performance.now() / 1000;
};"""
TIME_MTPCHECK = f"""async (last) => {{ {PAINTED}
  if (!document.querySelector(".row")) throw new Error("no list");
  const listed = await painted();
  const search = document.querySelector("input");
  search.value = last;
  search.dispatchEvent(new Event("input"));
  if (!document.querySelector(".detail h2").textContent.includes(last)) throw new Error("no hit");
  return [listed, await painted()];
}}"""
TIME_PYTEST_HTML = f"""async () => {{ {PAINTED}
  if (!document.querySelector(".results-table-row")) throw new Error("no list");
  return [await painted()];
}}"""


def large_run(size: int) -> Run:
    run = load_run(SAMPLE / "night-3/result.json")
    bugs = [f for f in run.findings if f.rule != "crash"]  # copies of a crash would show as one
    run.findings = [
        replace(f, subject=f"{f.subject} {n}", message=f"Case {n:05}: {f.message}")
        for n, f in zip(range(size), cycle(bugs))
    ]
    return run


def write_mtpcheck_page(run: Run, folder: Path) -> float:
    """Write the page with `mtpcheck report`, and return how many seconds that took."""
    (folder / "result.json").write_text(dump_run(run))
    started = time.perf_counter()
    command = [sys.executable, "-m", "mtpcheck", "report", str(folder), "--out", str(folder)]
    subprocess.run(command, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def write_pytest_html_page(run: Run, folder: Path) -> None:
    (folder / "texts.json").write_text(json.dumps([finding_text(f) for f in run.findings]))
    (folder / "test_findings.py").write_text(PYTEST_MODULE)
    command = [sys.executable, "-m", "pytest", "--html=peer.html", "--self-contained-html", "-rN"]
    subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL)
    if not (folder / "peer.html").exists():
        sys.exit("not run: pytest-html wrote no page; install the `bench` extra")


def time_page(browser: Browser, url: str, script: str, last: str) -> list[float]:
    """Open a page with a cold cache. Return the script's times, then the page's CPU time."""
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        session = context.new_cdp_session(page)
        session.send("Performance.enable")
        page.goto(url, timeout=0)
        times = page.evaluate(script, last)
        metrics = {m["name"]: m["value"] for m in session.send("Performance.getMetrics")["metrics"]}
        return [*times, metrics["ProcessTime"]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--findings", type=int, default=5000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--alone", action="store_true", help="leave out pytest-html, which is slow")
    args = parser.parse_args()
    if (chromium := shutil.which("chromium")) is None:
        sys.exit("not run: chromium is not on PATH")
    run, last = large_run(args.findings), f"Case {args.findings - 1:05}"
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        page, peer_page = Path(scratch, "index.html"), Path(scratch, "peer.html")
        write_seconds = write_mtpcheck_page(run, page.parent)
        if not args.alone:
            write_pytest_html_page(run, page.parent)
        browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
        times = [
            time_page(browser, f"{page.as_uri()}#findings", TIME_MTPCHECK, last)
            + ([] if args.alone else time_page(browser, peer_page.as_uri(), TIME_PYTEST_HTML, last))
            for _ in range(args.repeats)
        ]
        size = page.stat().st_size / 1e6
        print(
            f"Chromium {browser.version}, {args.findings:,} findings, load {os.getloadavg()[0]:.1f}"
        )
    print(f"mtpcheck's page has {size:.1f} MB, and was written in {write_seconds:.1f} s")
    columns = list(zip(*times, strict=True))
    names = ["mtpcheck, list painted", "mtpcheck, last finding found", "mtpcheck, CPU time"]
    names += ["pytest-html, list painted", "pytest-html, CPU time"]
    for name, column in zip(names, columns, strict=False):
        spread = f"{min(column):.2f} to {max(column):.2f}"
        print(f"{name:<30} {statistics.median(column):5.2f} s ({spread})")
    listed, usable, _, *peer = map(statistics.median, columns)
    if peer:
        print(f"the list takes {listed / peer[0]:.2f} of pytest-html's time")
    return int(usable > TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
