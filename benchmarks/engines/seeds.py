"""Runs the `ci` profile on an unchanged engine under many seeds, to look for false alarms.

Each finding is printed under the first seed that gives it, and must then be confirmed by reading
the engine's source. As on successive nights, every run starts from the failing scenarios of the
runs before it, so a known bug keeps its name and is not shrunk again. The source checks do not
depend on the seed, and are left out. With the same folder, a sweep goes on where it was stopped.
"""

import argparse
from pathlib import Path

from hypothesis.database import DirectoryBasedExampleDatabase

from mtpcheck._internal.commands.plan import Plan, checks_that_apply
from mtpcheck._internal.commands.run import run_into
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.results.changes import finding_key
from mtpcheck._internal.results.model import SOURCE_CHECKS
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.results.result_file import load_run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", help="such as vllm@0.36.0")
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("last", type=int, help="the last seed")
    parser.add_argument("folder", type=Path, help="where the reports are kept")
    parser.add_argument("--jobs", type=int, default=2, metavar="N", help="default: 2")
    args = parser.parse_args()
    engine = find_engine(EngineChoice(args.engine))
    checks = [check for check in checks_that_apply(engine) if check not in SOURCE_CHECKS]
    database = DirectoryBasedExampleDatabase(args.folder / "examples")
    seen = set()
    for seed in range(args.first, args.last + 1):
        out = args.folder / f"seed-{seed}"
        if not (out / "result.json").exists() or load_run(out / "result.json").interrupted:
            plan = Plan(checks, "ci", seed, database=database, jobs=args.jobs)
            run_into(engine, plan, out, Progress())
        run = load_run(out / "result.json")
        if run.interrupted:
            raise SystemExit(f"seed {seed} was stopped")
        verdicts = ", ".join(f"{check.check} {check.verdict}" for check in run.checks)
        print(f"seed {seed}: {len(run.findings)} findings; {verdicts}", flush=True)
        for finding in run.findings:
            if finding_key(finding) not in seen:
                seen.add(finding_key(finding))
                print(f"  {finding.check}/{finding.rule}: {finding.subject} ({finding.replay})")


if __name__ == "__main__":
    main()
