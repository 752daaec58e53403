"""Drops or bends each line of a real engine's code that moves rows, and runs the `batch` law.

Each changed function is compiled from a changed copy of its file and put in place of the engine's
own, as a new import for each of some hundred changes would take hours. The scenarios are the
first of those that the `ci` profile runs with seed 0, so a full run catches at least as much.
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
from dataclasses import asdict
from functools import reduce
from pathlib import Path
from types import CodeType

from mutation import line_mutants, survivors

SCENARIOS = 40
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
    from mtpcheck._internal.search.plans.sources import SOURCES

    from mtpcheck._internal.install.engines import find_engine
    from mtpcheck._internal.results.judgement import Judgement
    from mtpcheck._internal.results.replay import EngineChoice
    from mtpcheck._internal.search.search import Search

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", help="such as vllm@0.29.0 or fastdeploy@564c78d78")
    engine = find_engine(EngineChoice(parser.parse_args().engine))
    source, is_fastdeploy = SOURCES["batch"], engine.kind.name == "fastdeploy"
    choices = {"recovery": is_fastdeploy, "variants": ["multimodal"] * is_fastdeploy}
    search = Search(lambda scenario: Judgement())
    search.explore(source.planned(choices, 2, 0), source.drawn(choices), 150, 0)
    scenarios = [asdict(scenario) for scenario in search.judgements][:SCENARIOS]
    env = {**os.environ, "DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    env["VLLM_LOGGING_LEVEL"] = "ERROR"
    env["PYTHONPATH"] = str(Path(__file__).resolve().parents[2] / "harness")
    with tempfile.TemporaryDirectory() as scratch:
        options = {"scratch": scratch, "checkpoint": engine.checkpoint}
        job = [engine.kind.name, engine.kind.backend, str(engine.package), options, scenarios]
        command = [engine.python, Path(__file__).resolve(), "--beside-engine", json.dumps(job)]
        subprocess.run(command, cwd=scratch, env=env, check=True)


def beside_engine(name, backend, package, options, scenarios):
    from mtpcheck._internal.worker.dispatcher import Session

    session = Session()
    session.start(backend, package, options)
    judged = {name.rpartition(".")[2] for name in session.reach("batch")["expected"]}
    judged.add(session._law("batch")._driver.books)
    signal.signal(signal.SIGVTALRM, hung)

    def findings():
        for scenario in scenarios:
            signal.setitimer(signal.ITIMER_VIRTUAL, 2, 2)  # a run reports a hang too
            try:
                yield from session.judge("batch", scenario)["findings"]
            except TimeoutError:
                yield {"rule": "hang", "subject": "hang", "message": ""}

    known = {(finding["rule"], finding["subject"]) for finding in findings()}
    module = importlib.import_module(TARGETS[name][0])
    mutants = list(line_mutants(Path(module.__file__).read_text(), TARGETS[name][1], ROWS))
    tally = {"named": 0, "unnamed": 0, "harmless": 0, "SURVIVED": 0}
    harmless = {line for group in survivors(name) for line in group["lines"]}
    for mutant in mutants:
        path = mutant.function.split(".")
        function = reduce(getattr, path, module)
        sound = function.__code__
        function.__code__ = reduce(inner, path, compile(mutant.source, module.__file__, "exec"))
        fields = [n.attr for n in ast.walk(ast.parse(mutant.old)) if isinstance(n, ast.Attribute)]
        fields = judged.intersection(fields)
        outcome, seen = "SURVIVED", ""
        for finding in findings():
            if (finding["rule"], finding["subject"]) not in known:
                # For a line with no field of its own, such as a loop's step, any finding counts.
                named = not fields or any(field in finding["message"] for field in fields)
                if named or not seen:
                    outcome, seen = "named" if named else "unnamed", finding["subject"]
                if named:
                    break
        function.__code__ = sound
        outcome = "harmless" if outcome == "SURVIVED" and mutant.line in harmless else outcome
        tally[outcome] += 1
        change = f"{mutant.old[:90]}  ->  {mutant.new[-50:]}"
        print(f"{outcome:<9} {mutant.function}:{mutant.line}  {change}  [{seen[:60]}]", flush=True)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    print(f"total {len(mutants)}: {tally}")


def hung(*signal_and_frame):
    raise TimeoutError("no answer")


def inner(code, name):
    return next(c for c in code.co_consts if isinstance(c, CodeType) and c.co_name == name)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--beside-engine"]:
        beside_engine(*json.loads(sys.argv[2]))
    else:
        main()
