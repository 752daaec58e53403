"""Measures which public bugs the `ci` profile catches.

    python benchmarks/public_bugs/run.py check [CASE ...]    does each case apply to its engine?
    python benchmarks/public_bugs/run.py run [CASE ...]      run those that have no result yet
    python benchmarks/public_bugs/run.py table               print the results

Each result is added to results.jsonl as soon as it is known, so a run can be stopped and resumed.
With `--mtpcheck DIR`, another checkout of mtpcheck is measured on today's cases. A run with
`--checks` or `--default-model` is part of a whole run, so what it catches, a whole run catches too.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "gate"))

from cases import Case, DoesNotApplyError, load_cases
from checkouts import BASE, Checkout, Outcome, print_header, print_row

from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.results.replay import EngineChoice

HERE = Path(__file__).resolve().parent
PACKAGES = ("harness", "reference_impl")


def check(cases: list[Case]) -> int:
    failures = 0
    for case in cases:
        try:
            case.apply(find_engine(EngineChoice(case.engine)).root, dry_run=True)
        except (DoesNotApplyError, SyntaxError, OSError) as error:
            print(f"{case.name} does not apply: {error}")
            failures += 1
    print(f"{len(cases) - failures} of {len(cases)} cases apply")
    return int(failures > 0)


def run(cases: list[Case], args: argparse.Namespace) -> int:
    """Return 1 if a case ends with no result. A miss is a result."""
    checks = args.checks + (" on the default model" if args.default_model else "")
    setting = {"mtpcheck": commit_of(args.mtpcheck), "checks": checks, "seed": args.seed}
    done = {
        result["case"] for result in read_results(args.results) if setting.items() <= result.items()
    }
    options = ["--profile", "ci", "--seed", str(args.seed), "--jobs", str(args.jobs)]
    if args.checks != "all":
        options += ["--checks", args.checks]
    if args.default_model:
        options += ["--model", "default"]
    path = os.pathsep.join(str(args.mtpcheck.resolve() / package) for package in PACKAGES)
    status = 0
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, PYTHONPATH=path):
        for case in (case for case in cases if case.name not in done):
            checkout = Checkout(case.engine, (args.keep or Path(scratch)) / case.engine)
            case.apply(checkout.root)
            since = [] if case.finding else ["--since", BASE]
            outcome = checkout.run(case.name, *since, *options, until=case.caught_by)
            if outcome.run is None or not (
                case.caught_by(outcome.run) or outcome.status in (0, 1, 3)
            ):
                print(f"{case.name} has no result: {outcome.last_output}", flush=True)
                status = 1
                continue
            result = {"case": case.name, **setting, **result_of(case, outcome)}
            with args.results.open("a") as file:
                print(json.dumps(result), file=file)
            print(f"{case.name}: {describe([result])}", flush=True)
    return status


def result_of(case: Case, outcome: Outcome) -> dict:
    """A run is stopped at its first catch, so only a miss says which checks gave no verdict."""
    caught_by = case.caught_by(outcome.run)
    return {
        "caught_by": caught_by,
        "without_verdict": [] if caught_by else [check.check for check in outcome.run.undecided],
        "seconds": round(outcome.seconds),
    }


def commit_of(checkout: Path) -> str:
    def git(*arguments: str) -> str:
        done = subprocess.run(["git", "-C", checkout, *arguments], capture_output=True, text=True)
        if done.returncode or not (checkout / "harness/mtpcheck").is_dir():
            sys.exit(f"{checkout} is not a git checkout of mtpcheck")
        return done.stdout.strip()

    if git("status", "--porcelain", *PACKAGES):
        sys.exit(f"{checkout} has uncommitted changes, so no commit would name what was measured")
    return git("log", "-1", "--abbrev=7", "--format=%h", "--", *PACKAGES)


def read_results(path: Path) -> list[dict]:
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def describe(results: list[dict]) -> str:
    """Describe one case's runs at one commit. A miss names its checks, unless all of them ran."""
    if not results:
        return "not run"
    if rules := sorted({rule for result in results for rule in result["caught_by"]}):
        return f"caught by {', '.join(rules)}"
    checks = dict.fromkeys(result["checks"] for result in results)
    text = "missed" if "all" in checks else f"missed by {'; '.join(checks)}"
    undecided = sorted({check for result in results for check in result["without_verdict"]})
    return f"{text}, with no verdict of {', '.join(undecided)}" if undecided else text


def table(cases: list[Case], path: Path) -> int:
    """Print each case's first and latest result, with seed 0. The totals leave out GPU cases."""
    by_commit = defaultdict(lambda: defaultdict(list))
    for result in read_results(path):
        if result["seed"] == 0:
            by_commit[result["case"]][result["mtpcheck"]].append(result)
    print_header("Case", "Liveness", "First try", "Latest")
    firsts, latests = [], []
    for case in cases:
        if case.needs_gpu:
            continue
        runs = list(by_commit[case.name].values()) or [[]]
        first_runs = [] if case.could_not_run else runs[0]
        first = "tuned to beforehand" if case.tuned else describe(first_runs)
        print_row(case.name, case.liveness, first, describe(runs[-1]))
        firsts += [] if case.tuned else [first_runs]
        latests.append(runs[-1])
    print_row("Total", "", total(firsts), total(latests))
    return 0


def total(runs_by_case: list[list[dict]]) -> str:
    caught = sum(any(result["caught_by"] for result in runs) for runs in runs_by_case)
    return f"{caught} of {len(runs_by_case)} caught, {runs_by_case.count([])} not run"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=("check", "run", "table"))
    parser.add_argument("cases", nargs="*", metavar="CASE", help="default: all")
    parser.add_argument(
        "--mtpcheck", type=Path, default=HERE.parents[1], metavar="DIR", help="default: this one"
    )
    parser.add_argument("--checks", default="all", metavar="A,B", help="default: all")
    parser.add_argument("--default-model", action="store_true", help="leave the extra models out")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    parser.add_argument("--jobs", type=int, default=2, metavar="N", help="default: 2")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep checkouts and reports here")
    parser.add_argument("--results", type=Path, default=HERE / "results.jsonl", metavar="FILE")
    args, known = parser.parse_args(), load_cases()
    if unknown := set(args.cases) - set(known):
        parser.error(f"no case is called {min(unknown)}")
    cases = [known[name] for name in args.cases or known]
    if args.action == "run":
        return run(cases, args)
    return check(cases) if args.action == "check" else table(cases, args.results)


if __name__ == "__main__":
    sys.exit(main())
