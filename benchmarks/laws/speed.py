"""Times the `ci` profile's laws in a released mtpcheck and in this checkout, one after the other.

    python benchmarks/laws/speed.py [ENGINE ...] [--release REV] [--jobs 2,1] [--seed N]

Both run on the same two cores, each with its own laws. The script exits with 1 if a verdict, note,
finding or reached line of this checkout depends on the number of jobs.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import time
import venv
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[2]
ENGINES = ("reference", "vllm@0.29.0", "vllm@0.35.0", "fastdeploy@564c78d78")
PACKAGES = ("harness/mtpcheck", "reference_impl/mtpref")
CHECKS = "batch,metadata,decoding,sampling,compare"
CORES = 2
TIME_LIMIT = 1800


@dataclass
class Timing:
    wall_seconds: float
    cpu_seconds: float
    #: The peak of all processes together. Memory that forks share counts once.
    gibibytes: float
    outcome: dict


def install_release(revision, folder):
    """Put a revision's packages into an environment that borrows this one's dependencies."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", revision, *PACKAGES])
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder / "source", filter="data")
    for package in PACKAGES:
        (folder / "source" / package).rename(packages / Path(package).name)
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin" / "python", packages


def memory_of(process):
    total = 0
    with suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total / 2**30


def outcome_of(folder, reference_root):
    """Return a run's result without what must differ: times, tracebacks and mtpcheck's location."""
    text = (folder / "result.json").read_text().replace(str(reference_root), "")
    result = json.loads(text)
    for check in result["checks"]:
        del check["seconds"]
    for finding in result["findings"]:
        del finding["traceback"]
        finding["replay"] = json.loads((folder / finding["replay"]).read_text())["scenario"]
    acceptance = [measurement["accepted"] for measurement in result["measurements"]]
    unreached = {f"{file['path']}:{line}" for file in result["unreached"] for line in file["lines"]}
    return {
        "checks": result["checks"],
        "findings": result["findings"],
        "acceptance": acceptance,
        "unreached": unreached,
    }


def timed_run(python, reference_root, arguments, out):
    command = [python, "-m", "mtpcheck", "run", *arguments, "--out", out]
    before, started, peak = os.times(), time.monotonic(), 0.0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            if time.monotonic() - started > TIME_LIMIT:
                process.terminate()
            peak = max(peak, memory_of(process))
            with suppress(psutil.TimeoutExpired):
                process.wait(2)
    wall, after = time.monotonic() - started, os.times()
    cpu = sum(after[2:4]) - sum(before[2:4])
    return Timing(wall, cpu, peak, outcome_of(out, reference_root))


def row(engine, name, timing, release, first):
    """Print a run beside the release's time. Return whether its result is that of `first`."""
    differing = [key for key, value in timing.outcome.items() if value != first.outcome[key]]
    cases = sum(check["cases"] for check in timing.outcome["checks"] if check["check"] != "compare")
    cells = (
        engine,
        name,
        f"{timing.wall_seconds:.0f}",
        f"{timing.wall_seconds / release.wall_seconds:.2f}",
        f"{timing.cpu_seconds:.0f}",
        f"{timing.gibibytes:.1f}",
        str(cases),
        str(len(timing.outcome["findings"])),
        f"DIFFERS in {', '.join(differing)}" if differing else "",
    )
    print(f"| {' | '.join(cells)} |", flush=True)
    return not differing


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("engines", nargs="*", default=ENGINES, metavar="ENGINE")
    parser.add_argument("--release", default="0a394c5", metavar="REV")
    parser.add_argument("--jobs", default=str(CORES), help="numbers of jobs, such as 2,1")
    parser.add_argument("--seed", default="0")
    parser.add_argument("--out", type=Path, help="keep the runs' folders here")
    args = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    print("| Engine | Code | Wall, s | Ratio | CPU, s | GiB | Scenarios | Findings | Result |")
    print("|---" * 9 + "|")
    all_same = True
    with tempfile.TemporaryDirectory() as scratch:
        released_python, released_root = install_release(args.release, Path(scratch, "release"))
        for engine in args.engines:
            # This installs the engine and fills the bytecode and disk caches, for both sides.
            doctor = [sys.executable, "-m", "mtpcheck", "doctor", engine]
            subprocess.run(doctor, stdout=subprocess.DEVNULL, timeout=TIME_LIMIT, check=True)
            arguments = [engine, "--checks", CHECKS, "--profile", "ci", "--seed", args.seed]
            out = (args.out or Path(scratch)) / engine
            release = timed_run(released_python, released_root, arguments, out / "release")
            row(engine, args.release, release, release, release)
            first = None
            for jobs in args.jobs.split(","):
                with_jobs = [*arguments, "--jobs", jobs]
                timing = timed_run(sys.executable, ROOT / "reference_impl", with_jobs, out / jobs)
                first = first or timing
                all_same &= row(engine, f"--jobs {jobs}", timing, release, first)
    return 0 if all_same else 1


if __name__ == "__main__":
    sys.exit(main())
