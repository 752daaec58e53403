"""Each changed line that did not run is listed with the condition that kept scenarios out."""

import importlib.util
import textwrap
from contextlib import suppress
from importlib.machinery import SourceFileLoader

import pytest

from mtpcheck._internal.search.patch.changes import read_patch
from mtpcheck._internal.search.patch.coverage import patch_coverage
from mtpcheck._internal.worker import line_coverage
from mtpcheck._internal.worker.trace import TRACE


@pytest.fixture
def covered(tmp_path, monkeypatch):
    """Gives the coverage of a new file, once it is imported and `step(2)` is called."""
    monkeypatch.setattr(SourceFileLoader, "get_code", SourceFileLoader.get_code)

    def covered(source, is_imported=True):
        path = tmp_path / "pkg" / "new.py"
        path.parent.mkdir()
        path.write_text(source)
        patch = read_patch(tmp_path / "empty", tmp_path, "pkg", ())
        line_coverage.cover_changes([str(path)])
        TRACE.take()
        if is_imported:
            spec = importlib.util.spec_from_file_location("new", path)
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            with suppress(ZeroDivisionError):
                module.step(2)
        lines = line_coverage.lines_of(TRACE.take().probes).get(str(path), ())
        [file] = patch_coverage(patch, {str(path): set(lines)})
        return file

    yield covered
    line_coverage.cover_changes([])


@pytest.mark.parametrize(
    ("body", "guard", "guard_line"),
    [
        ("if n == 7:\n  if n > 1:\n    gap()", "n == 7", 2),
        ("if n > 1:\n  if n == 7 and n:\n    gap()", "n == 7 and n", 3),
        ("if n < 5:\n  pass\nelse:\n  gap()", "n >= 5", 2),
        ("if n == 1:\n  pass\nelif n == 3:\n  gap()", "n == 3", 4),
        ("if n and n < 5:\n  return\ngap()", "not (n and n < 5)", 2),
        ("for i in range(n):\n  if not i > 5:\n    continue\n  gap()", "i > 5", 3),
        ("for i in range(n - 2):\n  gap()", "the loop over range(n - 2) never ran", 2),
        ("while n > 2:\n  gap()", "n > 2", 2),
        ("try:\n  pass\nexcept KeyError:\n  gap()", "no KeyError was raised", 4),
        ("match n:\n  case 3 if n:\n    gap()", "n matches 3 and n", 3),
        ("return (\n  gap()\n  if n == 7\n  else 0\n)", "n == 7", 4),
        ("return (\n  n == 2\n  or gap()\n)", "n != 2", 3),
        ("return [\n  gap()\n  for i in range(n)\n  if i > 5\n]", "i > 5", 5),
        ("n / 0\ngap()", "a crash came before it: line 2 never finished", 2),
        (
            "with open(__file__):\n  return\ngap()",
            "the statement at line 2 always left the block",
            2,
        ),
    ],
)
def test_a_gap_names_the_outermost_condition_that_never_held(covered, body, guard, guard_line):
    source = f"def step(n):\n{textwrap.indent(body, '  ')}\n"
    line = 1 + source[: source.index("gap()")].count("\n")
    [gap] = [gap for gap in covered(source).gaps if gap.first <= line <= gap.last]
    assert (gap.function, gap.guard, gap.guard_line) == ("step", guard, guard_line)


MODULE = '''\
"""A module."""
from __future__ import annotations
import enum
LIMIT = 7
class Phase(enum.Enum):
    """A class."""
    PREFILL = 1
    def rare(
        self,
        size: int = 3,
    ):
        return size
def step(n):
    if n == LIMIT:
        Phase.PREFILL.rare()
    assert (__doc__, Phase.__doc__, len(Phase)) == ("A module.", "A class.", 1)
'''


def test_lines_outside_functions_run_at_import_and_a_signature_when_it_is_called(covered):
    file = covered(MODULE)
    assert (file.reached, file.unreached) == ((2, 3, 4, 5, 7, 13, 14, 16), (8, 10, 12, 15))


def test_a_function_that_was_never_called_has_the_guard_of_its_call(covered):
    gap = covered(MODULE).gaps[0]
    assert (gap.first, gap.last, gap.function) == (8, 12, "Phase.rare")
    assert gap.guard == "the function was never called; the guard at new.py:15 is: n == LIMIT"


def test_a_file_that_was_never_imported_says_so(covered):
    file = covered(MODULE, is_imported=False)
    assert not file.reached
    assert {gap.guard for gap in file.gaps} == {"the file was never imported"}


def test_a_compiled_function_is_never_called_covered(covered):
    file = covered("njit = lambda f: f\n@njit\ndef step(n):\n    return n\n")
    assert file.reached == (1,)
    assert [gap.guard for gap in file.gaps] == ["a function that @njit compiles cannot be measured"]


def test_a_file_without_probes_is_unmeasured(tmp_path):
    (tmp_path / "pkg").mkdir()
    (tmp_path / "pkg/a.py").write_text("x = 1")
    [file] = patch_coverage(read_patch(tmp_path / "empty", tmp_path, "pkg", ()), {})
    assert (file.reached, file.unmeasured) == ((), "no check ran the engine's code")
