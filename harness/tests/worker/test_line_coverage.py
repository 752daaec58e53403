"""Probes record the lines that `sys.settrace` would, and change nothing that the code does."""

import gc
import importlib
import itertools
import sys
import textwrap
import traceback
from importlib.machinery import SourceFileLoader

import pytest

from mtpcheck._internal.commands.unreached import unreached_lines
from mtpcheck._internal.worker import line_coverage
from mtpcheck._internal.worker.trace import TRACE

SOURCE = '''
def step(drafts, strict):
    """Verify the drafts."""
    accepted = (
        len(drafts)
        if strict is not None
        else 0
    )
    kept = [
        draft + 1
        for draft in drafts
    ]
    if (
        accepted
        and kept[0] > 5
    ):
        return "long"
    try:
        first = drafts[0]
    except IndexError:
        first = None
    while kept:
        kept.pop()
    match first:
        case None:
            return "empty"
    return (
        str(first)
        .upper()
    )


class Runner:
    def fail(self):
        raise ValueError("broken")


def numba_jit(function):
    return function


@numba_jit
def compiled():
    return 1
'''
_names = itertools.count()


@pytest.fixture
def engine_file(tmp_path, monkeypatch):
    path = tmp_path / f"probed_{next(_names)}.py"
    path.write_text(textwrap.dedent(SOURCE))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(SourceFileLoader, "get_code", SourceFileLoader.get_code)
    yield path
    line_coverage.cover([])
    del sys.modules[path.stem]


@pytest.fixture
def engine(engine_file):
    line_coverage.cover([str(engine_file)])
    return importlib.import_module(engine_file.stem)


def unreached(path, lines):
    return unreached_lines({str(path): set(lines)}, path.parent)[0].lines


def probed_lines(path, call):
    TRACE.take()
    call()
    return line_coverage.lines_of(TRACE.take().probes).get(str(path), [])


def traced_lines(path, call):
    lines = set()

    def trace(frame, event, argument):
        if frame.f_code.co_filename == str(path):
            lines.add(frame.f_lineno)
        return trace

    outer = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(outer)
    return lines


@pytest.mark.parametrize("drafts", [[], [1], [9]])
@pytest.mark.parametrize("strict", [None, True])
def test_probes_in_an_imported_module_find_the_lines_that_tracing_does(engine_file, drafts, strict):
    step = importlib.import_module(engine_file.stem).step
    traced = traced_lines(engine_file, lambda: step(drafts, strict))
    line_coverage.cover([str(engine_file)])
    probed = probed_lines(engine_file, lambda: step(drafts, strict))
    assert unreached(engine_file, probed) == unreached(engine_file, traced)


def test_functions_that_the_engine_has_frozen_get_probes_too(engine_file):
    step = importlib.import_module(engine_file.stem).step
    gc.freeze()
    line_coverage.cover([str(engine_file)])
    assert probed_lines(engine_file, lambda: step([1], True))


def test_a_module_that_is_imported_later_gets_probes_too(engine, engine_file):
    line = SOURCE.split("\n").index('        return "long"') + 1
    assert line in probed_lines(engine_file, lambda: engine.step([9], True))
    assert line not in probed_lines(engine_file, lambda: engine.step([1], True))


def test_a_probed_function_returns_what_it_did(engine):
    results = [engine.step(drafts, True) for drafts in ([], [1], [9])]
    assert results == ["empty", "1", "long"]


def test_a_probed_function_keeps_its_docstring(engine):
    assert engine.step.__doc__ == "Verify the drafts."


def test_a_traceback_names_the_line_of_the_source(engine):
    with pytest.raises(ValueError, match="broken") as raised:
        engine.Runner().fail()
    assert traceback.extract_tb(raised.tb)[-1].line == 'raise ValueError("broken")'


def test_a_function_that_a_compiler_reads_gets_no_probe(engine, engine_file):
    assert probed_lines(engine_file, engine.compiled) == []
