"""Measures for how many mechanical mutants of FastDeploy's CUDA kernels `--since` is red.

The mutants are a seeded sample from the kernels that the laws call. Each run ends at its first new
error. Only C++ changes, so all runs share one import of the engine.

The mutants in harmless_kernel_mutants.toml change nothing that an engine can observe. They are
applied all at once, and the gate must then pass. The script exits with 1 if it does not, or if
under 90% of the other mutants are red.
"""

import argparse
import io
import sys
import tempfile
import time
import tomllib
from pathlib import Path
from random import Random

from checkouts import BASE, Checkout, add_run_options, print_header, print_row
from kernel_mutation import kernel_mutants

from mtpcheck._internal.commands.plan import Plan, laws_for
from mtpcheck._internal.commands.run import run_engine
from mtpcheck._internal.commands.run_folder import RunFolder
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.results.replay import EngineChoice

TARGET = 0.9


class FolderUntilAnError(RunFolder):
    """Stops a run, as Ctrl-C would, once it has a new error."""

    has_stopped = False

    def save(self, run):
        if run.errors and run.interrupted and not self.has_stopped:
            self.has_stopped = True
            raise KeyboardInterrupt


class Gate:
    """Runs `--since` on a checkout, again and again."""

    def __init__(self, checkout, pool, plan):
        self._checkout, self._pool, self._plan = checkout, pool, plan

    def run(self, mutants):
        self._checkout.reset()
        for mutant in sorted(mutants, reverse=True):
            mutant.apply(self._checkout.root)
        # New workers read the kernels again, and must not find the last run's solo outputs.
        self._pool.release()
        for cached in Path(self._pool.start().scratch.name).glob("tmp*/*"):
            cached.unlink()
        with FolderUntilAnError(self._checkout.root.with_name("report")) as folder:
            quiet = Progress(io.StringIO())
            run = run_engine(self._pool.engine, self._plan, folder, quiet, self._pool)
        if run.interrupted and not folder.has_stopped:
            raise KeyboardInterrupt
        return run

    def is_red(self, name, mutants):
        started = time.monotonic()
        run = self.run(mutants)
        result = "red" if run.errors else "no verdict" if run.undecided else "green"
        cause = f"{run.errors[0].check}/{run.errors[0].rule}" if run.errors else ""
        print_row(name, result, cause, round(time.monotonic() - started))
        return bool(run.errors)


def harmless_mutants():
    text = Path(__file__).with_name("harmless_kernel_mutants.toml").read_text()
    return {name for group in tomllib.loads(text)["harmless"] for name in group["mutants"]}


def sample(gate, engine, args):
    unchanged = gate.run([])
    if unchanged.errors or unchanged.undecided:
        sys.exit("The gate does not pass the unchanged engine.")
    kernels = (file for file in unchanged.unreached if not file.path.endswith(".py"))
    mutants = sorted(kernel_mutants(engine, {file.path: set(file.reached) for file in kernels}))
    print(f"{args.count} of {len(mutants)} mutants, with seed {args.sample_seed}\n")
    chosen = sorted(Random(args.sample_seed).sample(mutants, args.count))
    return [m for m in chosen if not args.only or str(m).startswith(tuple(args.only))]


def measure(gate, mutants):
    listed = harmless_mutants()
    harmless = [mutant for mutant in mutants if str(mutant) in listed]
    others = [mutant for mutant in mutants if mutant not in harmless]
    print_header("Mutant", "Gate", "First new error", "Seconds")
    red = sum(gate.is_red(mutant, [mutant]) for mutant in others)
    is_false_alarm = bool(harmless) and gate.is_red("The harmless ones together", harmless)
    print(f"\n{red} of {len(others)} are red, and {len(harmless)} more are harmless.")
    return int(is_false_alarm or red < TARGET * len(others))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("only", nargs="*", metavar="FILE:LINE", help="default: the whole sample")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--sample-seed", type=int, default=0)
    parser.add_argument("--checks", default="decoding,compare,sampling", metavar="A,B")
    add_run_options(parser, profile="ci")
    args = parser.parse_args()
    plan = Plan(args.checks.split(","), args.profile, jobs=int(args.jobs), since=BASE)
    with tempfile.TemporaryDirectory() as scratch:
        checkout = Checkout("fastdeploy", args.keep or Path(scratch))
        choice = EngineChoice(str(checkout.root), checkout.original.python, model="default")
        engine, log = find_engine(choice), Path(scratch, "worker.log")
        with WorkerPool(engine, log, jobs=plan.jobs, preload=laws_for(plan.checks)) as pool:
            gate = Gate(checkout, pool, plan)
            return measure(gate, sample(gate, engine, args))


if __name__ == "__main__":
    sys.exit(main())
