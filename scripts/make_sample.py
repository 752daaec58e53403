"""Makes reports/sample from real runs on the reference engine, with faults from the catalogue.

    .venv/bin/python scripts/make_sample.py            run everything again; a minute or two
    .venv/bin/python scripts/make_sample.py page       draw the page and README's picture again

Three runs on a copy of the engine stand for three nights, with faults added and removed
between them. The replay files name the last night's faults, so `mtpcheck replay` can make that
copy again on any machine.
"""

import argparse
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import replace
from pathlib import Path

from playwright.sync_api import sync_playwright

from mtpcheck._internal.commands.faults.definitions import inject, load_faults
from mtpcheck._internal.results.replay import Origin, dump_replay, load_replay
from mtpcheck._internal.results.result_file import dump_run, load_run

ROOT = Path(__file__).resolve().parents[1]
SAMPLE, FAULTY = Path("reports/sample"), Path("reports/faulty")
IN_ALL_NIGHTS = ("logit-bias-not-swapped", "stop-checked-after-run")
FIXED_IN_NIGHT_3 = ("offsets-moved-as-rows",)
NEW_IN_NIGHT_2 = ("bias-on-bonus-only",)
NEW_IN_NIGHT_3 = (
    "sink-builder-rebinds-block-table",
    "draft-positions-off-by-one",
    "draft-logits-call-lacks-argument",
)
NIGHTS = {
    "night-1": (*IN_ALL_NIGHTS, *FIXED_IN_NIGHT_3),
    "night-2": (*IN_ALL_NIGHTS, *FIXED_IN_NIGHT_3, *NEW_IN_NIGHT_2),
    "night-3": (*IN_ALL_NIGHTS, *NEW_IN_NIGHT_2, *NEW_IN_NIGHT_3),
}


def mtpcheck(*args: str | Path) -> None:
    done = subprocess.run([sys.executable, "-m", "mtpcheck", *args], cwd=ROOT)
    if done.returncode not in (0, 1):
        sys.exit(f"mtpcheck {args[0]} ended with status {done.returncode}")


def make_engine(night: str) -> None:
    shutil.rmtree(ROOT / FAULTY, ignore_errors=True)
    edits = [edit for fault in load_faults(NIGHTS[night]) for edit in fault.edits]
    inject(edits, ROOT / "reference_impl/mtpref", ROOT / FAULTY)


def run_all() -> None:
    """Run the three nights and the fault matrix. Keep the results and the last night's replays."""
    shutil.rmtree(ROOT / SAMPLE, ignore_errors=True)
    for night in NIGHTS:
        make_engine(night)
        mtpcheck("run", FAULTY, "--profile", "quick", "--out", SAMPLE / night)
    names = ",".join((*IN_ALL_NIGHTS, *FIXED_IN_NIGHT_3, *NEW_IN_NIGHT_2, *NEW_IN_NIGHT_3))
    mtpcheck("faults", "--only", names, "--profile", "quick", "--out", SAMPLE / "faults")
    shutil.rmtree(ROOT / FAULTY)
    name_faults("night-3")
    keep_results()


def name_faults(night: str) -> None:
    """Write a night's faults into its replay files, and say so in its result."""
    result = ROOT / SAMPLE / night / "result.json"
    run = load_run(result)
    assert run.engine is not None
    origin = Origin(run.engine.name, run.engine.version, faults=NIGHTS[night])
    for path in result.parent.glob("replays/*.json"):
        path.write_text(dump_replay(replace(load_replay(path), origin=origin)))
    faults = ", ".join(NIGHTS[night])
    run.engine = replace(run.engine, named_as=f"A copy of the reference with the faults {faults}")
    result.write_text(dump_run(run))


def keep_results() -> None:
    for path in sorted((ROOT / SAMPLE).glob("*/**/*.*")):
        if path.name == "result.json" or path.parent.match("night-3/replays"):
            path.write_text(with_relative_paths(path.read_text()))
        else:
            path.unlink()


def with_relative_paths(text: str) -> str:
    """Replace this machine's absolute paths with relative ones."""
    text = text.replace(sys.executable, "python").replace(f"{ROOT}/", "")
    for name in ("purelib", "stdlib"):
        text = text.replace(sysconfig.get_path(name), Path(sysconfig.get_path(name)).name)
    return text


def draw() -> None:
    """Write the sample's page from its stored results, and take the README's screenshot."""
    *earlier, last = (SAMPLE / night for night in NIGHTS)
    mtpcheck("report", last, SAMPLE / "faults", "--earlier", *earlier, "--out", SAMPLE)
    for name in ("junit.xml", "lcov.info"):
        (ROOT / SAMPLE / name).unlink()
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        quiet.append("--disable-lcd-text")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        # The replay command, which names this machine's folder, is below the fold.
        page = browser.new_page(viewport={"width": 1100, "height": 770})
        page.goto(f"{(ROOT / SAMPLE / 'index.html').as_uri()}#findings")
        page.locator(".row", has_text="batch/wrong-owner").click()
        page.locator(".slot.wrong").first.wait_for()
        page.screenshot(path=ROOT / "docs/report.png")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("only", nargs="?", choices=("page",))
    if parser.parse_args().only is None:
        run_all()
    draw()


if __name__ == "__main__":
    main()
