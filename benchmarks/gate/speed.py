"""Times the gate on one-line changes to each real engine, beside a plain run on the same 2 cores.

    python benchmarks/gate/speed.py [ENGINE ...] [--only NAME ...] [--keep DIR]

The runs share a cache that starts empty. An untimed `quick` run fills it with the tiny model and
the source index, and compiles the engine, so that the plain run does not pay for those. The first
`--since` run must then check the revision too. The later ones find it in the cache, and each has
a change of its own, from speed.toml. The script exits with 1 if a run has the wrong exit status,
or a cached one takes 3 minutes.
"""

import argparse
import os
import sys
import tempfile
import tomllib
from pathlib import Path
from unittest.mock import patch

from checkouts import (
    BASE,
    ENGINES,
    Checkout,
    add_common_options,
    chosen_engines,
    print_header,
    print_row,
    run_options,
)

CHANGES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
CORES = 2
TARGET_SECONDS = 180


def print_timing(engine, title, outcome, plain, result):
    seconds, ratio = f"{outcome.seconds:.0f}", f"{outcome.seconds / plain.seconds:.2f}"
    print_row(engine, title, outcome.status, seconds, ratio, outcome.lines_reached(), result)


def time_runs(checkout, options, only):
    """Print a row for each run of one engine. Return whether all of them were right and in time."""
    engine = ENGINES[checkout.name]
    checkout.run("warm-up", *options, "--profile", "quick")
    plain = checkout.run("plain", *options)
    if plain.run is None:
        sys.exit(f"not run: {plain.last_output}")
    print_timing(engine, "plain run", plain, plain, f"{len(plain.run.errors)} errors")
    all_right = True
    changes = [change for change in CHANGES[checkout.name] if not only or change["name"] in only]
    for number, change in enumerate(changes):
        checkout.apply(change)
        outcome = checkout.run(change["name"], *options, "--since", BASE)
        is_cached, misses = number > 0, []
        # Python also exits with 1 when it crashes, so a bug must have its finding.
        has_error = bool(outcome.run and outcome.run.errors)
        if outcome.status != change["exit"] or has_error != bool(change["exit"]):
            misses += [f"SHOULD EXIT {change['exit']}", *outcome.problems()]
        if is_cached and outcome.seconds >= TARGET_SECONDS:
            misses.append(f"OVER {TARGET_SECONDS} s")
        title = f"{'cached' if is_cached else 'first'} --since, {change['about']}"
        print_timing(engine, title, outcome, plain, "; ".join(m[:200] for m in misses) or "right")
        all_right &= not misses
    return all_right


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_common_options(parser)
    names = [change["name"] for change in CHANGES["vllm"]]
    parser.add_argument("--only", nargs="+", choices=names, help="gate only these changes")
    args = parser.parse_args()
    engines = chosen_engines(parser, args)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}\n")
    print_header("Engine", "Run", "Exit", "Seconds", "Ratio", "Changed lines reached", "Result")
    with tempfile.TemporaryDirectory() as scratch:
        # The engines themselves come from the user's cache.
        checkouts = [Checkout(name, (args.keep or Path(scratch)) / name) for name in engines]
        with patch.dict(os.environ, MTPCHECK_CACHE=str(Path(scratch, "cache"))):
            all_right = [
                time_runs(checkout, run_options(args), args.only) for checkout in checkouts
            ]
    return 0 if all(all_right) else 1


if __name__ == "__main__":
    sys.exit(main())
