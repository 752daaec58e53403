"""Holds each function of `programs/language.cu` against a C++ compiler."""

import re
from pathlib import Path

import pytest

from mtpcheck_testkit.cuda import INPUTS, compiled, in_lockstep, launchers

TEXT = (Path(__file__).parent / "programs" / "language.cu").read_text()
CASES = re.findall(r"^CASE\((\w+)\)", TEXT, re.M)
HOST_CASES = re.findall(r"^HOST_CASE\((\w+)\)", TEXT, re.M)
HEADERS = (
    *("algorithm", "array", "climits", "cmath", "cstddef", "cstring", "limits", "string"),
    *("type_traits", "utility", "vector"),
)

pytestmark = pytest.mark.xdist_group("cuda-language")


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return compiled(TEXT, CASES + HOST_CASES, tmp_path_factory.mktemp("build"), HEADERS)


@pytest.fixture(scope="module")
def call(sources):
    return sources.add(TEXT + launchers(CASES))


@pytest.mark.parametrize("name", CASES + HOST_CASES)
def test_a_function_gives_what_a_compiler_makes_of_it(name, expected, sources, call):
    alone, faults = [], []
    for n in INPUTS:
        alone.append(call(name, n))
        faults += sources.faults
    assert (alone, faults) == (expected[name], [])
    if name in CASES:
        assert (in_lockstep(call, name), sources.faults) == (expected[name], [])
