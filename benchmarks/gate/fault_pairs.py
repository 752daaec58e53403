"""Adds a catalogue fault to an engine with a known one, and asks whether the gate is red.

    python benchmarks/gate/fault_pairs.py [--pairs 200] [--sample-seed 0] [--since] [--jobs 2]

The known fault is in a fresh baseline, or with `--since` in a commit. Checks run one at a time,
those that should catch the new fault first, until one is red. Each check is also run on the known
fault alone, where it must be green. Where a pair is not red, the script looks up which features the
new fault needs, and whether the result names them as blocked.
"""

import argparse
import io
import shutil
import subprocess
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import permutations
from pathlib import Path
from random import Random

from mtpcheck._internal.commands.faults.definitions import inject, load_faults
from mtpcheck._internal.commands.plan import Plan
from mtpcheck._internal.commands.run import run_engine
from mtpcheck._internal.commands.run_folder import RunFolder
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.results.model import BLOCKED, CHECKS
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.search.witnesses import features_in_subject

TARGET = 0.95


class StopAtError(RunFolder):
    """Ends a run at its first new error, as the shrinking that follows changes no verdict."""

    def __init__(self, path, stops):
        super().__init__(path)
        self.stops = stops

    def save(self, run):
        if self.stops and run.errors:
            self.stops = False
            raise KeyboardInterrupt


class Bench(ExitStack):
    """Gates changes to the reference engine with one known fault."""

    def __init__(self, known, since):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory())).resolve()
        self.original, self.known, self.since = find_engine(EngineChoice()), known, since
        self.pool = self.enter_context(WorkerPool(self.original, self.folder / "log", jobs=1))
        self.controls = {}
        if since:
            self.write(known.edits)
            git = ["git", "-C", self.folder, "-c", "user.name=x", "-c", "user.email=x@example.org"]
            for command in (["init", "-q"], ["add", "mtpref"], ["commit", "-qm", "known"]):
                subprocess.run(git + command, check=True)

    def write(self, edits):
        shutil.rmtree(self.folder / "mtpref", ignore_errors=True)
        return replace(self.original, package=inject(edits, self.original.package, self.folder))

    def run(self, edits, check, stops=False, **options):
        self.pool.switch(engine := self.write(edits))
        out = StopAtError(Path(tempfile.mkdtemp(dir=self.folder)), stops)
        plan = Plan((check,), jobs=1, **options)
        return run_engine(engine, plan, out, Progress(io.StringIO()), self.pool)

    def gate(self, edits, check):
        known = {"since": "HEAD"} if self.since else {"baseline": self.folder / "known.json"}
        if check not in self.controls:
            if not self.since:
                self.run(self.known.edits, check, update_baseline=True, **known)
            self.controls[check] = self.run(self.known.edits, check, **known).exit_status()
        return self.run([*self.known.edits, *edits], check, stops=True, **known)

    def judge(self, new):
        """Return "red", "blocked", "no verdict" or "missed", and what says so."""
        runs = {}
        for check in dict.fromkeys([*new.expected, *CHECKS]):
            runs[check] = self.gate(new.edits, check)
            if runs[check].errors and self.controls[check] == 0:
                return "red", check
        for check in new.expected:
            needs = [features_in_subject(f) for f in self.run(new.edits, check).errors]
            for note in (note for note in runs[check].checks[0].notes if note.label == BLOCKED):
                named = set(note.text.partition(":")[0].split(", "))
                if named == {"later steps"} or any(named <= features for features in needs):
                    return "blocked", f"{check}: {note.text}"
        if all(runs[check].exit_status() == 3 for check in new.expected):
            return "no verdict", runs[new.expected[0]].undecided[0].reason
        return "missed", ""


def sample(count, seed):
    """Draw ordered pairs. Those that edit the same text cannot be combined, and are counted."""
    pairs, package = list(permutations(load_faults(), 2)), find_engine(EngineChoice()).package
    Random(seed).shuffle(pairs)
    chosen, overlapping = defaultdict(list), 0
    while sum(map(len, chosen.values())) < count:
        known, new = pairs.pop()
        with tempfile.TemporaryDirectory() as scratch:
            try:
                inject([*known.edits, *new.edits], package, Path(scratch))
                chosen[known].append(new)
            except UsageError:
                overlapping += 1
    return chosen, overlapping


def judge_all(since, known, new_faults):
    with Bench(known, since) as bench:
        outcomes = []
        for new in new_faults:
            outcome, how = bench.judge(new)
            print(f"{outcome:11}{known.name} + {new.name}  {how}", flush=True)
            outcomes.append(outcome)
        for check, status in bench.controls.items():
            outcomes.append("green controls" if status == 0 else "failed controls")
            if status:
                print(f"control {known.name} alone: {check} exits with {status}", flush=True)
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--pairs", type=int, default=200)
    parser.add_argument("--sample-seed", type=int, default=0)
    parser.add_argument("--since", action="store_true")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--only", nargs="+", metavar="KNOWN+NEW", help="these pairs instead")
    args = parser.parse_args()
    chosen, overlapping = defaultdict(list), 0
    for pair in args.only or ():
        known, new = (load_faults([name])[0] for name in pair.split("+"))
        chosen[known].append(new)
    if not args.only:
        chosen, overlapping = sample(args.pairs, args.sample_seed)
    with ProcessPoolExecutor(args.jobs) as processes:
        lists = processes.map(partial(judge_all, args.since), chosen, chosen.values())
        counts = Counter(outcome for outcomes in lists for outcome in outcomes)
    total = sum(map(len, chosen.values()))
    print(f"\n{total} pairs; {overlapping} more were drawn whose edits overlap")
    print(", ".join(f"{number} {outcome}" for outcome, number in counts.most_common()))
    is_explained = counts["red"] + counts["blocked"] == total and not counts["failed controls"]
    return 0 if counts["red"] >= TARGET * total and is_explained else 1


if __name__ == "__main__":
    raise SystemExit(main())
