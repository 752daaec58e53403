"""Runs vLLM's own warm-up on the CPU, as its worker does on a GPU, and then judges scenarios.

Usage: python vllm_warm_up.py SCRATCH CHECKPOINT; writes SCRATCH/warm_up.json.
"""

import json
import sys
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.worker.engines.vllm import host
from mtpcheck._internal.worker.engines.vllm.spec import VLLM
from mtpcheck._internal.worker.handlers import Handlers
from mtpcheck._internal.worker.trace import TRACE

SHORT = DecodingScenario(Settings(3, max_len=5), (Request((219, 101), 3),))
#: The shortest engine with three drafts that is still warmed up, with the smallest step and pool.
TIGHT = DecodingScenario(
    Settings(3, max_len=32, chunk=4, preemption=True), (Request((219, 101), 7), Request((9,), 7))
)


def main(scratch, checkpoint):
    options = {"shared_folder": scratch, "checkpoint": checkpoint, "engine_args": {"runner": "v2"}}
    package = Path(find_spec("vllm").origin).parent
    handlers = Handlers(VLLM.backend, str(package), None, options, [])
    handlers.set_up("decoding")
    from vllm.v1.worker import gpu_worker

    from mtpcheck._internal.worker.engines.vllm.worker import HostWorker

    without_warm_up, steps = HostWorker.compile_or_warm_up_model, []

    def warm_up(worker):
        def execute(step):
            steps.append(step)
            return worker.execute_model(step)

        gpu_worker.warmup_kernels(worker.model_runner, execute, worker.sample_tokens)
        return without_warm_up(worker)

    def play(scenario):
        TRACE.take()
        steps.clear()
        try:
            findings = handlers.judge("decoding", asdict(scenario))["findings"]
            failures = [f"{finding['rule']}: {finding['message']}" for finding in findings]
        except Exception as error:  # On a CPU, an engine that does not start is a refusal.
            failures = [str(error)]
        return {"failures": failures, "warm-up steps": len(steps)}

    HostWorker.compile_or_warm_up_model = warm_up
    results = {"short, unguarded": play(SHORT)}
    host.warm_up_only_if_it_fits()
    results |= {"short": play(SHORT), "tight": play(TIGHT)}
    Path(scratch, "warm_up.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
