"""A call is bound to an operator's declaration as pybind would bind it."""

from types import SimpleNamespace

import pytest

from mtpcheck._internal.worker.engines.fastdeploy.operators.declared import declared_operators
from mtpcheck._internal.worker.engines.protocol import OperatorError, UnsupportedError

BINDINGS = b"""
PYBIND11_MODULE(ops, m) {
  m.def("scale", &Scale, "Multiplies, so that y = x * factor", py::arg("x"),
        py::arg("factor") = 0.5f, py::arg("dtype") = std::string("float32"),
        py::arg("bias") = py::none(), py::kw_only(), py::arg("exact") = false);
  m.def("allocate", &Allocate, py::arg("size") = -1, py::arg("flags") = cudaHostAllocDefault);
}
"""
OPERATORS = declared_operators({"bindings.cc": BINDINGS})


def test_an_operator_with_named_arguments_knows_its_function():
    assert OPERATORS["scale"].declaration.function == "Scale"


@pytest.mark.parametrize(
    ("args", "kwargs", "values"),
    [
        (("x",), {}, ["x", 0.5, "float32", None, False]),
        (("x", 2), {"exact": True, "bias": "b"}, ["x", 2, "float32", "b", True]),
    ],
)
def test_defaults_fill_in_what_a_call_leaves_out(args, kwargs, values):
    assert OPERATORS["scale"].bind(args, kwargs) == values


@pytest.mark.parametrize(
    ("args", "kwargs"), [((), {"factor": 1}), ((1, 2, 3, 4, 5), {}), ((1,), {"x": 1})]
)
def test_a_call_that_pybind_refuses_is_refused(args, kwargs):
    with pytest.raises(OperatorError, match=r"scale\(\) takes"):
        OPERATORS["scale"].bind(args, kwargs)


def test_only_an_operator_that_paddle_calls_gets_a_copy_of_a_strided_tensor():
    registered = declared_operators({"fill.cu": b'PD_BUILD_OP(fill).Inputs({"x", "y"});'})["fill"]
    strided = SimpleNamespace(is_contiguous=lambda: False, clone=lambda: "a copy")
    whole = SimpleNamespace(is_contiguous=lambda: True)
    assert registered.bind((strided, whole), {}) == ["a copy", whole]
    assert OPERATORS["scale"].bind((strided,), {})[0] is strided


def test_a_default_that_is_not_a_literal_is_not_guessed():
    assert OPERATORS["allocate"].bind((), {"flags": 2}) == [-1, 2]
    with pytest.raises(UnsupportedError, match="the default of 'flags' is not a literal"):
        OPERATORS["allocate"].bind((8,), {})
