"""Counts the mutants of the reference engine that the laws alone catch, in the `ci` profile."""

import argparse
import random
import tempfile
from pathlib import Path

from mutation import operator_mutants, survivors

from mtpcheck._internal.commands.faults.definitions import Edit
from mtpcheck._internal.commands.faults.trial import open_injector

# The files to mutate, each with its laws in the order that tends to catch a mutant soonest.
FILES = {
    "engine/_batch.py": ("decoding", "batch", "sampling"),
    "engine/_recovery.py": ("batch", "decoding"),
    "engine/_drafter.py": ("decoding", "sampling"),
    "engine/_verifier.py": ("decoding", "sampling"),
    "kernels/_torch.py": ("sampling", "batch", "decoding"),
    "layers/_metadata.py": ("decoding", "metadata"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, help="this many, drawn with seed 0 (default: all)")
    parser.add_argument("--only", type=int, nargs="+", help="the mutants with these numbers")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, open_injector(Path(scratch, "log")) as injector:
        sources = {name: (injector.pool.engine.package / name).read_text() for name in FILES}
        mutants = [(name, mutant) for name in FILES for mutant in operator_mutants(sources[name])]
        order = random.Random(0).sample(range(len(mutants)), len(mutants))
        numbers, caught, excused = args.only or order[: args.sample], 0, 0
        harmless = {text for group in survivors("reference") for text in group["lines"]}
        for number in numbers:
            name, mutant = mutants[number]
            with injector.injected([Edit(name, sources[name], mutant.source)]):
                found = next(
                    filter(None, (injector.attempt(law).finding for law in FILES[name])), None
                )
            caught += found is not None
            outcome = f"{found.check}/{found.rule}" if found else "SURVIVED"
            line = mutant.source.splitlines()[mutant.line - 1].strip()
            if not found and (f"drop {mutant.old}" if mutant.new == "pass" else line) in harmless:
                outcome, excused = "harmless", excused + 1
            change = f"{name}:{mutant.line}  {mutant.old}  ->  {mutant.new}"
            print(f"{number:4} {outcome:<26} {change}", flush=True)
    print(f"caught {caught} of {len(numbers)}, {excused} harmless; {len(mutants)} in all")


if __name__ == "__main__":
    main()
