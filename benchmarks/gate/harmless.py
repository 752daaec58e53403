"""Gates 20 harmless changes to each real engine, and counts how many are green.

    python benchmarks/gate/harmless.py [ENGINE ...] [--only NAME ...] [--baseline] [--keep DIR]

Each change in harmless.toml is made alone in a scratch git checkout, and given to
`mtpcheck run --since`. It is green if the exit status is 0 and no known finding is called fixed.
All changes of an engine have one base, so the first row also pays for checking that revision.
The script exits with 1 unless every change is green.
"""

import argparse
import sys
import tempfile
import tomllib
from collections import Counter
from pathlib import Path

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
COLUMNS = ("Change", "Kind", "State", "Exit", "Seconds", "Known", "Fixed", "Not rechecked")


def fresh_baseline(checkout, options):
    """Record the findings of the unchanged engine, and return the options that gate with them."""
    path = checkout.root.with_name("baseline.json")
    path.unlink(missing_ok=True)
    outcome = checkout.run("baseline", *options, "--baseline", path, "--update-baseline")
    if not path.exists():
        sys.exit(f"not run: no baseline was written: {outcome.last_output}")
    print(f"The baseline took {outcome.seconds:.0f} s, with exit status {outcome.status}.\n")
    return ["--baseline", path]


def gate(checkout, change, label, options):
    """Gate one change, and print its row. Return whether it is green."""
    checkout.apply(change)
    outcome = checkout.run(label, *options)
    problems, counts = outcome.problems(), ["-"] * 3
    if outcome.gate:
        fixed = outcome.gate.fixed
        known = sum(finding.known for finding in outcome.run.findings)
        counts = [known, len(fixed), len(outcome.gate.not_rechecked)]
        problems += [f"called fixed: {f.check}/{f.rule} at {f.path}" for f in fixed]
    elif outcome.run:
        problems.append("the result does not say what it was held against")
    is_green = outcome.status == 0 and not problems
    print_row(
        change["name"],
        change["kind"],
        change.get("state", "unstaged"),
        outcome.status,
        f"{outcome.seconds:.0f}",
        *counts,
        outcome.lines_reached(),
        "green" if is_green else "NOT GREEN: " + "; ".join(text[:200] for text in problems),
    )
    return is_green


def gate_all(checkout, changes, args):
    """Gate the changes of one engine, and print the totals. Return whether all are green."""
    print(f"\n{ENGINES[checkout.name]}\n", flush=True)
    options, suffix = run_options(args), "-baseline" if args.baseline else ""
    options += fresh_baseline(checkout, options) if args.baseline else ["--since", BASE]
    print_header(*COLUMNS, "Changed lines reached", "Result")
    green = Counter(c["kind"] for c in changes if gate(checkout, c, c["name"] + suffix, options))
    total = Counter(change["kind"] for change in changes)
    by_kind = ", ".join(f"{kind} {green[kind]} of {count}" for kind, count in total.items())
    print(f"\n{green.total()} of {total.total()} are green: {by_kind}.", flush=True)
    return green == total


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_common_options(parser)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="gate only these changes")
    parser.add_argument("--baseline", action="store_true", help="use a fresh one, not --since")
    parser.add_argument("--list", action="store_true", help="name the changes, and run nothing")
    args = parser.parse_args()
    chosen = {
        engine: [c for c in CHANGES[engine] if not args.only or c["name"] in args.only]
        for engine in chosen_engines(parser, args)
    }
    names = {change["name"] for changes in chosen.values() for change in changes}
    if unknown := sorted(set(args.only or ()) - names):
        parser.error(f"no change is called {unknown[0]}; --list names them")
    if args.list:
        print_header("Engine", "Change", "Kind", "What it does")
        for engine, changes in chosen.items():
            for change in changes:
                print_row(engine, change["name"], change["kind"], change["about"])
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        all_green = [
            gate_all(Checkout(engine, folder / engine), changes, args)
            for engine, changes in chosen.items()
            if changes
        ]
    return 0 if all(all_green) else 1


if __name__ == "__main__":
    sys.exit(main())
