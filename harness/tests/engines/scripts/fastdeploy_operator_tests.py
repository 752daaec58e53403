"""Run FastDeploy's own operator tests on mtpcheck's stand-ins, under FastDeploy's Python.

Usage: python fastdeploy_operator_tests.py SCRATCH FILE...; writes SCRATCH/outcomes.json, with
what became of each file, and which stand-ins it called.
"""

import collections
import importlib.util
import json
import sys
import types
import unittest
from pathlib import Path

from mtpcheck._internal.worker.engines.fastdeploy import host


def pose_as_a_gpu():
    """The tests skip without CUDA, or ask for it by name."""
    import paddle

    paddle.is_compiled_with_cuda = lambda: True
    paddle.seed = paddle.base.core.default_cpu_generator().manual_seed
    paddle.CUDAPlace = lambda number: paddle.CPUPlace()
    paddle.set_device = paddle.device.set_device = lambda name: paddle.CPUPlace()
    marks = types.SimpleNamespace(gpu=lambda test: test)
    sys.modules.setdefault("pytest", types.SimpleNamespace(mark=marks))


def count_calls():
    from mtpcheck._internal.worker.engines.fastdeploy.operators.interpreted import (
        InterpretedOperator as Operator,
    )

    calls, call = collections.Counter(), Operator.__call__

    def counted(self, *args, **kwargs):
        calls[self.__name__] += 1
        return call(self, *args, **kwargs)

    Operator.__call__ = counted
    return calls


def with_rows_for_offsets(operator):
    """That test gives padding offsets, which the C++ would now take for rows beyond the batch."""
    import paddle

    def call(probs, top_p, offsets, most, max_len):
        rows = (offsets + paddle.arange(len(offsets), dtype="int32")) // max_len
        return operator(probs, top_p, rows, most, max_len)

    return call


def run(path, calls):
    calls.clear()
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    # One file fills its globals from the compiled library itself.
    compiled = vars(sys.modules["fastdeploy.model_executor.ops.gpu"])
    vars(module).update({name: value for name, value in compiled.items() if name[0] != "_"})
    spec.loader.exec_module(module)
    if path.stem == "test_top_p_candidates":
        module.top_p_candidates = with_rows_for_offsets(module.top_p_candidates)
    suite, result = unittest.defaultTestLoader.loadTestsFromModule(module), unittest.TestResult()
    functions = [
        value
        for name, value in vars(module).items()
        if name.startswith("test_") and callable(value)
    ]
    suite.addTests(map(unittest.FunctionTestCase, functions))
    suite.run(result)
    return {
        "ran": result.testsRun - len(result.skipped),
        "failed": {test.id(): text for test, text in result.failures + result.errors},
        "called": sorted(calls),
    }


def main():
    scratch, *files = map(Path, sys.argv[1:])
    host.import_on_host(scratch)
    importlib.import_module("fastdeploy.model_executor.layers.moe.moe")  # before CUDA is claimed
    pose_as_a_gpu()
    calls = count_calls()
    outcomes = {path.stem: run(path, calls) for path in files}
    (scratch / "outcomes.json").write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main()
