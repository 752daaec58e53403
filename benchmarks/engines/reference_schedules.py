"""Checks the reference engine against its float64 oracle on many generated request schedules.

Exits with 1 if a schedule fails.
"""

import argparse
import sys
import tempfile
import traceback
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "reference_impl"))

from mtpref_testkit.judging import Tally, check_schedule
from mtpref_testkit.subjects import all_subjects


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=2000)
    args = parser.parse_args()
    torch.set_num_threads(1)
    tally, failed = Tally(), []
    with tempfile.TemporaryDirectory() as scratch:
        subjects = all_subjects(Path(scratch))
        for done, seed in enumerate(range(args.first, args.first + args.count), start=1):
            try:
                check_schedule(seed, subjects, tally)
            except Exception:
                print(f"schedule {seed} failed:\n{traceback.format_exc()}")
                failed.append(seed)
            if done % 100 == 0:
                print(f"{done} schedules, {len(failed)} failed", flush=True)
    for event, count in sorted(tally.counts.items()):
        print(f"{count:9,} {event}")
    print(f"worst logprob error {tally.worst_logprob_error:.1e}")
    print(f"{args.count - len(failed)} of {args.count} passed; failed seeds: {failed or 'none'}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
