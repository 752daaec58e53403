"""Run FastDeploy's own operator tests on our interpreter and stand-ins, under FastDeploy's Python.

Usage: python fastdeploy_operator_tests.py SCRATCH TESTS...; writes SCRATCH/outcomes.json, with what
became of each file, and which operators it called. Of a folder among TESTS, those files run that
test an operator of speculative decoding, one that a step of the engine names, or a stand-in.
"""

import collections
import importlib.util
import json
import math
import re
import sys
import types
import unittest
from pathlib import Path

from mtpcheck._internal.worker.engines.fastdeploy import host
from mtpcheck._internal.worker.engines.fastdeploy.operators.registry import STAND_INS

#: FastDeploy's code for the parts of a step that are not the network.
STEP_CODE = (
    "spec_decode",
    "worker/gpu_model_runner.py",
    "model_executor/pre_and_post_process.py",
    "model_executor/layers/sample",
)
#: A file that calls one of these operators is left out.
OUT_OF_REACH = {
    "get_block_shape_and_split_kv_block": "its stand-in does nothing",
    "set_data_ipc": "its stand-in does nothing",
    "air_top_p_sampling": "the adapter does not switch this way to sample on",
    "rejection_top_p_sampling": "the adapter does not switch this way to sample on",
    "grouped_topk": "it is a fused part of the network, which the adapter does not switch on",
    "fused_expert_moe": "it is a fused part of the network, which the adapter does not switch on",
}


def words_in(path):
    files = path.rglob("*.py") if path.is_dir() else [path]
    return {word for file in files for word in re.findall(r"\w+", file.read_text())}


def chosen_files(folder, imported):
    package = Path(imported.module.__path__[0])
    in_a_step = set().union(*(words_in(package / name) for name in STEP_CODE))
    wanted = {
        name
        for name, declared in imported.operators.declared.items()
        if name in in_a_step | STAND_INS.keys()
        or "speculate_decoding" in (declared.paddle_file or "")
    }
    words = {
        path: {*words_in(path), path.stem.removeprefix("test_")}
        for path in sorted(folder.glob("test_*.py"))
    }
    return [path for path in words if wanted & words[path] and words[path].isdisjoint(OUT_OF_REACH)]


class UntimedEvent:
    """One test times its operator with CUDA's events, and only prints the time."""

    def __init__(self, **options):
        pass

    def record(self):
        pass

    def elapsed_time(self, end):
        return math.nan


def pose_as_a_gpu():
    """The tests skip without CUDA, or ask for it by name."""
    import paddle

    paddle.is_compiled_with_cuda = lambda: True
    paddle.seed = paddle.base.core.default_cpu_generator().manual_seed
    paddle.CUDAPlace = lambda number: paddle.CPUPlace()
    paddle.set_device = paddle.device.set_device = lambda name: paddle.CPUPlace()
    paddle.device.cuda.synchronize = lambda *device: None
    paddle.device.cuda.Event = paddle.device.Event = UntimedEvent
    tile = paddle.tile  # Paddle's CPU kernel does not take bfloat16.
    paddle.tile = paddle.Tensor.tile = lambda x, *args, **kwargs: tile(
        x.astype("float32") if x.dtype == paddle.bfloat16 else x, *args, **kwargs
    ).astype(x.dtype)
    marks = types.SimpleNamespace(gpu=lambda test: test)
    sys.modules.setdefault("pytest", types.SimpleNamespace(mark=marks))


def count_calls():
    """FastDeploy's operators import Paddle, so they can be imported only after `host` has."""
    from mtpcheck._internal.worker.engines.fastdeploy.operators import interpreted, stand_in_calls

    calls = collections.Counter()

    def counted(call):
        def count_and_call(self, *args, **kwargs):
            calls[self.__name__] += 1
            return call(self, *args, **kwargs)

        return count_and_call

    for kind in (interpreted.InterpretedOperator, stand_in_calls.StandInOperator):
        kind.__call__ = counted(kind.__call__)
    return calls


def with_rows_for_offsets(operator):
    """That test gives padding offsets, which the C++ would now take for rows beyond the batch."""
    import paddle

    def call(probs, top_p, offsets, most, max_len):
        rows = (offsets + paddle.arange(len(offsets), dtype="int32")) // max_len
        return operator(probs, top_p, rows, most, max_len)

    return call


def run(path, calls, operators):
    import paddle

    calls.clear()
    paddle.set_default_dtype("float32")  # An earlier file may have changed it.
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    # One file fills its globals from the compiled library itself.
    named = words_in(path) & operators.declared.keys()
    vars(module).update({name: operators.operator(name) for name in named})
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
    scratch, *given = map(Path, sys.argv[1:])
    imported = host.import_on_host(scratch)
    files = [
        f for path in given for f in (chosen_files(path, imported) if path.is_dir() else [path])
    ]
    importlib.import_module("fastdeploy.model_executor.layers.moe.moe")  # before CUDA is claimed
    pose_as_a_gpu()
    calls = count_calls()
    outcomes = {path.stem: run(path, calls, imported.operators) for path in files}
    (scratch / "outcomes.json").write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main()
