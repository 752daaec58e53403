"""Measures how often the function with a planted bug is among a finding's first three suspects.

Each case is located twice: as a plain run would, and as one with `--since`, where the change also
has ten harmless edits. A case whose first finding is a crash does not count. Results are kept in
results.jsonl, so a run can go on where the last one ended.
"""

import argparse
import json
import math
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from cases import ENGINES, all_cases
from harmless import EDITS, make_harmless_edits
from witnesses import witness_of

from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.results.kernel_faults import is_fatal
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.search.law_run import LawRun
from mtpcheck._internal.search.locate.locator import Change, Locator
from mtpcheck._internal.search.locate.source import EngineSource
from mtpcheck._internal.search.patch.changes import read_patch
from mtpcheck._internal.static.index.discover import NATIVE_FOLDERS

RESULTS = Path(__file__).with_name("results.jsonl")
FIRST = 3
#: The harmless edits go into functions that these first scenarios of a plan run.
SCENARIOS_FOR_EDITS = 3


class Bench(ExitStack):
    """One engine. The reference's copies share a process; a real engine is imported for each."""

    def __init__(self, name, args, scratch):
        super().__init__()
        self.engine = find_engine(EngineChoice(ENGINES[name], args=args))
        self._log, self._ran = scratch / "worker.log", {}
        self._unchanged = self.enter_context(WorkerPool(self.engine, self._log, 300))
        self._shared = self.enter_context(WorkerPool(self.engine, self._log))

    def measure(self, case):
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            root = Path(folder).resolve()
            case.plant(self.engine.package, root)
            faulty = set(EngineSource(root).by_function(_changed_lines(self._patch(root))))
            make_harmless_edits(root, self._functions_run_by(case.law), faulty, case.name)
            patch, engine = self._patch(root), self._engine_at(root)
            if engine.is_reference:
                pool, unchanged = self._shared, None
                pool.switch(engine)
            else:
                pool = stack.enter_context(WorkerPool(engine, self._log, 300))
                unchanged = self._unchanged
            pool.also_cover = patch.files
            law = LawRun(pool, case.law, "ci", 0, lambda search: None)
            finding, scenario = witness_of(case, law, unchanged)
            if finding is None or is_fatal(finding):
                return {"excluded": "a crash" if finding else "not caught"}
            row = {"rule": finding.rule}
            for mode, change in (
                ("plain", None),
                ("since", Change("base", self.engine.root, patch)),
            ):
                with Locator(EngineSource(root), change) as locator:
                    suspects = locator.locate(finding, scenario, law).suspects
                places = {(function.path, function.name) for function in faulty}
                ranks = (n for n, s in enumerate(suspects, 1) if (s.path, s.function) in places)
                row[mode] = next(ranks, None)
            return row

    def _engine_at(self, root):
        choice = replace(self.engine.choice, engine=str(root), python=self.engine.python)
        return find_engine(choice)

    def _patch(self, root):
        engine = self.engine
        kernels = engine.interpreted_folders
        return read_patch(engine.root, root, engine.package.name, NATIVE_FOLDERS, kernels)

    def _functions_run_by(self, name):
        """`metadata` and `batch` run too few functions, so those of `decoding` fill up."""
        if name not in self._ran:
            law = LawRun(self._unchanged, name, "ci", 0, lambda search: None)
            for scenario in law.set_up().planned[:SCENARIOS_FOR_EDITS]:
                law.play(scenario)
            root = self.engine.root
            lines = {str(Path(f).relative_to(root)): n for f, n in law.lines_reached().items()}
            ran = set(EngineSource(root).by_function(lines))
            self._ran[name] = (
                ran if len(ran) > 2 * EDITS else ran | self._functions_run_by("decoding")
            )
        return self._ran[name]


def _changed_lines(patch):
    return {**patch.lines, **patch.kernel_lines}


def load_results():
    rows = map(json.loads, RESULTS.read_text().splitlines() if RESULTS.exists() else ())
    return {row["case"]: row for row in rows}


def print_table(cases, results):
    print(f"| Engine | Half | Cases | In the first {FIRST} | With `--since` | Excluded | Not run |")
    print("|---|---|---|---|---|---|---|")
    for engine, half in sorted({(case.engine, case.half) for case in cases}):
        rows = [results.get(c.name) for c in cases if (c.engine, c.half) == (engine, half)]
        counted = [row for row in rows if row and "excluded" not in row]
        plain, since = (sum(0 < (r[m] or 0) <= FIRST for r in counted) for m in ("plain", "since"))
        not_run = rows.count(None)
        cells = (
            engine,
            half,
            len(counted),
            plain,
            since,
            len(rows) - len(counted) - not_run,
            not_run,
        )
        print(f"| {' | '.join(map(str, cells))} |")


def main():
    cases, results = all_cases(), load_results()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="names of cases, engines or halves; each must fit")
    parser.add_argument("--again", action="store_true", help="also run cases that have a result")
    parser.add_argument("--seconds", type=float, default=math.inf, help="start no case after this")
    args = parser.parse_args()
    names = {case.name for case in cases} & set(args.only)
    kinds = set(args.only) - names
    if unknown := kinds - {*ENGINES, *(case.half for case in cases)}:
        parser.error(f"no case, engine or half is named {', '.join(sorted(unknown))}")
    end, benches = time.monotonic() + args.seconds, {}
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        for case in cases:
            is_chosen = kinds <= {case.engine, case.half} and case.name in (names or {case.name})
            if is_chosen and (args.again or case.name not in results) and time.monotonic() < end:
                key = (case.engine, *case.args.values())
                if key not in benches:
                    benches[key] = stack.enter_context(Bench(case.engine, case.args, Path(scratch)))
                results[case.name] = {"case": case.name, **benches[key].measure(case)}
                print(results[case.name], file=sys.stderr, flush=True)
                RESULTS.write_text("".join(f"{json.dumps(results[n])}\n" for n in sorted(results)))
    print_table(cases, results)


if __name__ == "__main__":
    main()
