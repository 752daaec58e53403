"""Measures whether `--since` is red for bugs in FastDeploy's CUDA kernels.

Two of the bugs are FastDeploy's own, and come back when the kernels' part of their fix is undone.
The third makes the stop kernel write past a full row. Exits with 1 if the gate passes one.
"""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "harness/tests"))

from checkouts import BASE, Checkout, parse_bug_options, print_header, print_row, run_options

from mtpcheck_testkit.kernel_changes import KERNEL_BUGS


def main():
    args = parse_bug_options(__doc__, KERNEL_BUGS, profile="quick")
    options = run_options(args)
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
