"""Makes reports/sample from real runs on the reference engine, with faults of the catalogue.

    .venv/bin/python scripts/make_sample.py            run everything again; a minute or two
    .venv/bin/python scripts/make_sample.py page       draw the page and README's picture again
    .venv/bin/python scripts/make_sample.py engine     only make the copy that the replays name

Three runs on a copy of the engine stand for three nights, with faults put in and taken out
between them. The copy stays in reports/faulty, which git ignores.
"""

import argparse
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from playwright.sync_api import sync_playwright

from mtpcheck._internal.commands.faults.definitions import Edit, inject, load_faults

TOP = Path(__file__).resolve().parents[1]
SAMPLE, FAULTY = Path("reports/sample"), Path("reports/faulty")
OLD = ("logit-bias-not-swapped", "stop-checked-after-run")
MENDED = ("offsets-moved-as-rows",)
SECOND = ("bias-on-bonus-only",)
LAST = (
    "sink-builder-rebinds-block-table",
    "draft-positions-off-by-one",
)
# The catalogue has no failing call that `scan --fix` can mend, so the last night adds one.
SHORT_CALL = Edit("engine/_drafter.py", "(logits, batch, shape)[", "(logits, batch)[")
NIGHTS = {
    "night-1": (*OLD, *MENDED),
    "night-2": (*OLD, *MENDED, *SECOND),
    "night-3": (*OLD, *SECOND, *LAST),
}


def mtpcheck(*words: str | Path) -> None:
    done = subprocess.run([sys.executable, "-m", "mtpcheck", *words], cwd=TOP)
    if done.returncode not in (0, 1):
        sys.exit(f"mtpcheck {words[0]} ended with status {done.returncode}")


def make_engine(night: str) -> None:
    shutil.rmtree(TOP / FAULTY, ignore_errors=True)
    edits = [edit for fault in load_faults(NIGHTS[night]) for edit in fault.edits]
    edits += [SHORT_CALL] * (night == "night-3")
    inject(edits, TOP / "reference_impl/mtpref", TOP / FAULTY)


def run_all() -> None:
    shutil.rmtree(TOP / SAMPLE, ignore_errors=True)
    for night in NIGHTS:
        make_engine(night)
        mtpcheck("run", FAULTY, "--profile", "quick", "--out", SAMPLE / night)
    names = ",".join((*OLD, *MENDED, *SECOND, *LAST))
    mtpcheck("faults", "--only", names, "--profile", "quick", "--out", SAMPLE / "faults")
    for path in sorted((TOP / SAMPLE).glob("*/**/*.*")):
        if path.name == "result.json" or path.parent.match("night-3/replays"):
            path.write_text(portable(path.read_text()))
        else:
            path.unlink()


def portable(text: str) -> str:
    """Paths from the top of the checkout, in place of this machine's."""
    text = text.replace(sys.executable, "python").replace(f"{TOP}/", "")
    for name in ("purelib", "stdlib"):
        text = text.replace(sysconfig.get_path(name), Path(sysconfig.get_path(name)).name)
    return text


def draw() -> None:
    *earlier, last = (SAMPLE / night for night in NIGHTS)
    mtpcheck("report", last, SAMPLE / "faults", "--earlier", *earlier, "--out", SAMPLE)
    (TOP / SAMPLE / "junit.xml").unlink()
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        quiet.append("--disable-lcd-text")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        # The replay command, which names this machine's folder, is below the fold.
        page = browser.new_page(viewport={"width": 1100, "height": 610})
        page.goto(f"{(TOP / SAMPLE / 'index.html').as_uri()}#findings")
        page.locator(".row", has_text="batch/wrong-owner").click()
        page.locator(".slot.wrong").first.wait_for()
        page.screenshot(path=TOP / "docs/report.png")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("only", nargs="?", choices=("page", "engine"))
    only = parser.parse_args().only
    if only == "engine":
        make_engine("night-3")
        return
    if only is None:
        run_all()
    draw()


if __name__ == "__main__":
    main()
