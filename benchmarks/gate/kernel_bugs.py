"""Measures whether `--since` is red for bugs in FastDeploy's CUDA kernels.

Two of the bugs are FastDeploy's own, and come back when the kernels' part of their fix is undone.
The third makes the stop kernel write past a full row. Exits with 1 if the gate passes one.
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "harness/tests"))

from checkouts import BASE, Checkout, print_header, print_row

from mtpcheck_testkit.kernel_changes import KERNEL_BUGS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bugs", nargs="*", metavar="BUG", help=f"of {', '.join(KERNEL_BUGS)}")
    parser.add_argument("--profile", default="quick", help="default: quick")
    parser.add_argument("--jobs", default="2", metavar="N", help="default: 2")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep checkouts and reports here")
    args = parser.parse_args()
    if unknown := set(args.bugs) - set(KERNEL_BUGS):
        parser.error(f"no bug is called {min(unknown)}")
    options = ("--checks", "decoding", "--profile", args.profile, "--jobs", args.jobs)
    statuses = []
    with tempfile.TemporaryDirectory() as scratch:
        checkout = Checkout("fastdeploy", args.keep or Path(scratch))
        print_header("Bug", "Exit status", "New errors", "Changed lines that ran", "Seconds")
        for name in args.bugs or KERNEL_BUGS:
            checkout.reset()
            KERNEL_BUGS[name](checkout.root)
            done = checkout.run(name, "--since", BASE, *options)
            rules = sorted({finding.rule for finding in done.run.errors}) if done.run else []
            print_row(
                name, done.status, ", ".join(rules), done.lines_reached(), round(done.seconds)
            )
            statuses.append(done.status if rules else 0)
    return int(set(statuses) != {1})


if __name__ == "__main__":
    sys.exit(main())
