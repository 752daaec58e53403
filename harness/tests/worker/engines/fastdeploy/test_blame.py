"""Which errors in FastDeploy's code are the adapter's shortcomings, and so no findings."""

import importlib
import sys
import types

import pytest

from mtpcheck._internal.worker.engines.fastdeploy import device
from mtpcheck._internal.worker.engines.fastdeploy.blame import Absent, shortcomings_as_unsupported
from mtpcheck._internal.worker.engines.protocol import OperatorError, UnsupportedError


def fail(error):
    raise error


def compute_logits(hidden, forward_meta):
    """A function of the engine's."""


SHORTCOMINGS = {
    "a stub lacks a parameter": lambda: device._Event().synchronize(stream=1),
    "a part is not run": lambda: Absent("the queue").get_finished_req(),
    "a package is missing": lambda: importlib.import_module("absent_library"),
    "Paddle lacks a function": lambda: types.ModuleType("paddle.device").new_function,
    "a GPU is needed": lambda: fail(ValueError("PaddlePaddle is not compiled with CUDA")),
}
BUGS = {
    TypeError: lambda: compute_logits(None),
    AttributeError: lambda: sys.no_such_attribute,
    ModuleNotFoundError: lambda: fail(ModuleNotFoundError(name="fastdeploy.moved")),
    ValueError: lambda: fail(ValueError("no free gpu blocks")),
    OperatorError: lambda: fail(OperatorError("argument 2 must be on CUDAPlace")),
}


@pytest.mark.parametrize("case", SHORTCOMINGS)
def test_a_shortcoming_stops_the_law(case):
    with pytest.raises(UnsupportedError), shortcomings_as_unsupported():
        SHORTCOMINGS[case]()


@pytest.mark.parametrize("kind", BUGS)
def test_a_bug_of_the_engine_passes_through(kind):
    with pytest.raises(kind), shortcomings_as_unsupported():
        BUGS[kind]()
