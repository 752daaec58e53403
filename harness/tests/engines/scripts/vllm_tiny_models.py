"""Judges scenarios of `decoding` on many tiny models, in forks of one import of vLLM.

It runs under vLLM's Python, as `vllm_tiny_models.py FOLDER`. It reads `cases.json` there, and
writes each case's outcome to `NAME.json`.
"""

import gc
import json
import os
import sys
import tempfile
import traceback
from dataclasses import replace
from pathlib import Path

from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.scenarios.decoding import DecodingScenario
from mtpcheck._internal.worker.engines.protocol import Options, UnsupportedError
from mtpcheck._internal.worker.engines.vllm import host, runners
from mtpcheck._internal.worker.engines.vllm.engine import EngineFactory
from mtpcheck._internal.worker.laws.decoding.law import DecodingLaw
from mtpcheck._internal.worker.laws.engine_package import EnginePackage
from mtpcheck._internal.worker.shared_cache import SharedCache
from mtpcheck._internal.worker.trace import TRACE


def outcome(case, options, package):
    """Judge the scenario, and then again with the copy's mistake of that name switched on."""
    from mtpcheck._internal.worker.engines.vllm import weight_loading
    from mtpcheck._internal.worker.engines.vllm.decoding import VllmDecoding

    weight_loading.watch()
    try:
        factory = EngineFactory(replace(options, **case["options"]), "v2")
        driver = VllmDecoding(factory)
    except UnsupportedError as error:
        return {"refused": str(error)}

    def judge():  # With a new cache, the runs alone have the mistake too, as they would in life.
        cache = SharedCache(Path(tempfile.mkdtemp(dir=options.scratch)))
        law = DecodingLaw(driver, cache, package)
        judgement = law.judge(from_json(DecodingScenario, case["scenario"]))
        judgement.findings += TRACE.take().findings
        return judgement

    judgement = judge()
    os.environ["MISTAKE"] = case["mistake"]
    mistaken = judge().findings if case["mistake"] else []
    return {
        "findings": [finding.message for finding in judgement.findings],
        "with the mistake": sorted({finding.rule for finding in mistaken}),
        "features": sorted(name for name, value in judgement.mix.items() if value),
        "drafts judged": judgement.counts["drafts"].judged if judgement.counts else 0,
        "weights": factory.models.weights,
    }


def main(folder):
    gc.disable()
    options = Options(folder)
    package = EnginePackage(Path(host.import_on_host(options.scratch).__path__[0]))
    runners.runner_class("v2")
    for module in ("decoding", "models", "worker"):
        __import__(f"mtpcheck._internal.worker.engines.vllm.{module}")
    __import__("vllm.v1.engine.llm_engine")
    __import__("vllm.compilation.backends")
    for name, case in json.loads((folder / "cases.json").read_text()).items():
        if os.fork() == 0:
            try:
                (folder / f"{name}.json").write_text(json.dumps(outcome(case, options, package)))
            except BaseException:
                (folder / f"{name}.json").write_text(json.dumps({"error": traceback.format_exc()}))
            os._exit(0)
        os.wait()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
