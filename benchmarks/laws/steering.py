"""Counts the bugs behind rare conditions that `decoding` reaches, without steering and with it."""

import argparse
import math
import shutil
import tempfile
import textwrap
import time
import tomllib
from pathlib import Path

from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.search.judge import Judge
from mtpcheck._internal.search.patch.changes import read_patch
from mtpcheck._internal.search.patch.coverage import patch_coverage
from mtpcheck._internal.search.patch.steer import steer
from mtpcheck._internal.search.plans.registry import plan_law
from mtpcheck._internal.search.profiles import DRAWN_EXAMPLES, STRENGTH
from mtpcheck._internal.search.search import Search

LAW = "decoding"
SETS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())


def changed_copy(package, change, root):
    shutil.copytree(package, root / package.name, ignore=shutil.ignore_patterns("__pycache__"))
    path = root / package.name / change["file"]
    lines = path.read_text().splitlines(keepends=True)
    [at] = [n for n, line in enumerate(lines) if line.lstrip().startswith(change["before"])]
    indent = lines[at].removesuffix(lines[at].lstrip())
    lines.insert(at, textwrap.indent(change["insert"], indent) + "\n")
    path.write_text("".join(lines))
    return find_engine(EngineChoice(str(root)))


def attempt(pool, patch, profile, seed):
    """Return whether every changed line ran and the law failed, before steering and after."""
    judge, capabilities = Judge(pool, LAW), pool.describe(LAW).capabilities
    search = Search(judge.judge)

    def state():
        reached = not any(file.unreached for file in patch_coverage(patch, pool.reached))
        return reached, bool(search.witnesses)

    plan = plan_law(LAW, capabilities, STRENGTH[profile], seed)
    search.play(plan.planned)
    search.play_drawn(plan.strategy, math.ceil(DRAWN_EXAMPLES[LAW][profile] * plan.effort), seed)
    before, cases, started = state(), len(search.judgements), time.monotonic()
    steer(patch, LAW, capabilities, judge.lines, pool.reached, search.play, seed, profile)
    return (*before, *state(), len(search.judgements) - cases, time.monotonic() - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=SETS)
    parser.add_argument("--profile", default="ci", choices=STRENGTH)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", type=int, nargs="+", help="the changes with these numbers")
    args = parser.parse_args()
    clean, changes, rows = find_engine(EngineChoice("reference")), SETS[args.set], []
    print(f"{'':46}reached, caught without steering; with it; scenarios and seconds added")
    with tempfile.TemporaryDirectory() as scratch, WorkerPool(clean, Path(scratch, "log")) as pool:
        for number in args.only or range(len(changes)):
            engine = changed_copy(clean.package, changes[number], Path(scratch, str(number)))
            patch = read_patch(clean.root, engine.root, engine.package.name, ())
            pool.switch(engine)
            pool.also_cover = patch.files
            rows.append(attempt(pool, patch, args.profile, args.seed))
            print(f"{number:2} {changes[number]['name']:43}", *figures(rows[-1]), flush=True)
    print(f"{f'of {len(rows)}':46}", *figures(map(sum, zip(*rows, strict=True))))


def figures(row):
    return (f"{value:6.0f}" for value in row)


if __name__ == "__main__":
    main()
