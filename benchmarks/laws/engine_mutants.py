"""Mutates each line of a real engine's code that moves rows, and runs the `batch` law on it.

The engine is a copy with the fixes of mends.toml, so that its own bugs mask no mutant. Each mutated
function is compiled from a changed copy of its file and put in place of the engine's own, because a
new import for each of several hundred mutants would take hours. The scenarios are the first that
the `ci` profile runs with seed 0, so a full run catches at least as much.
"""

import argparse
import ast
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import asdict, replace
from functools import reduce
from operator import methodcaller
from pathlib import Path
from types import CodeType

from mutation import line_mutants, survivors

HARNESS = Path(__file__).resolve().parents[2] / "harness"
SCENARIOS = 40
CPU_SECONDS_PER_SCENARIO = 2
#: For each name of a row index, the wrong index that a mutant uses instead.
ROWS = {"i1": "i2", "i2": "i1", "last_req_index": "empty_index", "empty_index": "last_req_index"}
ROWS |= {"new_idx": "old_idx", "old_idx": "new_idx", "idx1": "idx2", "idx2": "idx1"}
TARGETS = {
    "vllm": ("vllm.v1.worker.gpu_input_batch", ["InputBatch.swap_states", "InputBatch.condense"]),
    "fastdeploy": (
        "fastdeploy.worker.input_batch",
        [
            "InputBatch.swap_states",
            "InputBatch.condense",
            "ProposerInputBatch.swap_states",
            "_recover_tensor",
            "recover_batch_index_for_output",
            "recover_batch_index_for_sampler_output",
        ],
    ),
}


def main():
    """Choose the scenarios, and start this script again under the engine's Python."""
    sys.path.insert(0, str(HARNESS / "tests"))
    from mtpcheck._internal.install.engines import find_engine
    from mtpcheck._internal.install.worker_pool import WorkerPool
    from mtpcheck._internal.results.judgement import Judgement
    from mtpcheck._internal.results.replay import EngineChoice
    from mtpcheck._internal.search.plans.registry import plan_law
    from mtpcheck._internal.search.profiles import DRAWN_EXAMPLES, STRENGTH
    from mtpcheck._internal.search.search import Search

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", help="such as vllm@0.29.0 or fastdeploy@564c78d78")
    parser.add_argument("--lines", type=int, nargs="+", help="only the mutants of these lines")
    args = parser.parse_args()
    engine = find_engine(EngineChoice(args.engine))
    env = {**os.environ, "DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    env["VLLM_LOGGING_LEVEL"] = "ERROR"
    env["PYTHONPATH"] = str(HARNESS)
    with tempfile.TemporaryDirectory() as scratch:
        engine = replace(engine, package=mended_copy(engine, Path(scratch, "mended").resolve()))
        with WorkerPool(engine, Path(scratch, "worker.log")) as pool:
            plan = plan_law("batch", pool.describe("batch").capabilities, STRENGTH["ci"], seed=0)
        search = Search(lambda scenario: Judgement())
        search.play(plan.planned)
        search.play_drawn(plan.strategy, DRAWN_EXAMPLES["batch"]["ci"], seed=0)
        scenarios = [asdict(scenario) for scenario in search.judgements][:SCENARIOS]
        options = {"shared_folder": scratch, "checkpoint": engine.checkpoint}
        job = [engine.spec.name, engine.spec.backend, str(engine.package), options, scenarios]
        job.append(args.lines)
        command = [engine.python, Path(__file__).resolve(), "--in-worker", json.dumps(job)]
        subprocess.run(command, cwd=scratch, env=env, check=True)


def mended_copy(engine, root):
    from mtpcheck_testkit.scratch import linked_copy, rewrite

    copy = linked_copy(engine.package, root)
    mends = tomllib.loads(Path(__file__).with_name("mends.toml").read_text())[engine.spec.name]
    for mend in mends:
        rewrite(copy / mend["file"], methodcaller("replace", mend["old"], mend["new"], 1))
    return copy


def judge_mutants(name, backend, package, options, scenarios, lines):
    """Import the engine, and print what the law makes of each mutant."""
    from mtpcheck._internal.worker.handlers import Handlers

    handlers = Handlers(backend, package, plugin=None, options=options, preload=[])
    handlers.set_up("batch")
    expected = handlers.describe_law("batch")["coverage"]["expected"]
    judged_fields = {field.rpartition(".")[2] for field in expected}
    judged_fields.add(handlers._laws["batch"]._driver.layout.slot_map_field)
    signal.signal(signal.SIGVTALRM, raise_timeout)

    def findings():
        for scenario in scenarios:
            limit = CPU_SECONDS_PER_SCENARIO
            signal.setitimer(signal.ITIMER_VIRTUAL, limit, limit)
            try:
                yield from handlers.judge("batch", scenario)["findings"]
            except TimeoutError:  # A run would report a hang too.
                yield {"rule": "hang", "subject": "hang", "message": ""}

    known = {(finding["rule"], finding["subject"]) for finding in findings()}
    module_name, function_names = TARGETS[name]
    module = importlib.import_module(module_name)
    mutants = list(line_mutants(Path(module.__file__).read_text(), function_names, ROWS))
    mutants = [mutant for mutant in mutants if not lines or mutant.line in lines]
    print("the mended engine still has:", *sorted(known), sep="\n  ")
    tally = {"named": 0, "unnamed": 0, "harmless": 0, "SURVIVED": 0}
    harmless = {line for group in survivors(name) for line in group["lines"]}
    for mutant in mutants:
        path = mutant.function.split(".")
        function = reduce(getattr, path, module)
        original = function.__code__
        mutated_module = compile(mutant.source, module.__file__, "exec")
        function.__code__ = reduce(nested_code, path, mutated_module)
        fields = [n.attr for n in ast.walk(ast.parse(mutant.old)) if isinstance(n, ast.Attribute)]
        new = (f for f in findings() if (f["rule"], f["subject"]) not in known)
        outcome, subject = outcome_of(new, judged_fields.intersection(fields))
        function.__code__ = original
        if outcome == "SURVIVED" and mutant.line in harmless:
            outcome = "harmless"
        tally[outcome] += 1
        change = f"{mutant.old[:90]}  ->  {mutant.new[-50:]}  [{subject[:60]}]"
        print(f"{outcome:<9} {mutant.function}:{mutant.line}  {change}", flush=True)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    print(f"total {len(mutants)}: {tally}")


def outcome_of(new_findings, fields):
    """Say whether a finding names one of the mutated line's fields, and return its subject.

    For a line with no field of its own, such as a loop's step, any finding counts.
    """
    outcome, subject = "SURVIVED", ""
    for finding in new_findings:
        if not fields or any(field in finding["message"] for field in fields):
            return "named", finding["subject"]
        outcome, subject = "unnamed", subject or finding["subject"]
    return outcome, subject


def raise_timeout(*signal_and_frame):
    raise TimeoutError("no answer")


def nested_code(code, name):
    return next(c for c in code.co_consts if isinstance(c, CodeType) and c.co_name == name)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--in-worker"]:
        judge_mutants(*json.loads(sys.argv[2]))
    else:
        main()
