"""Drawn scenarios depend on the seed alone."""

import importlib
from contextlib import suppress
from random import Random

from hypothesis import find, settings
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample

from mtpcheck._internal.search.draw import draw

QUICK = settings(max_examples=200, database=None)


def drawn(seed, examples=300):
    values = []
    draw(st.integers(1000, 10**6), examples, seed, lambda value: not values.append(value))
    return values


def test_another_seed_draws_other_values():
    assert drawn(0) != drawn(1)


def test_the_constants_of_an_imported_module_change_nothing(tmp_path, monkeypatch):
    before = drawn(0)
    # Hypothesis skips the constants of a file whose path looks like a test's.
    folder = tmp_path.parent / "engine"
    folder.mkdir()
    (folder / "engine_with_constants.py").write_text("SIZES = [4096, 32768, 151936]\n")
    monkeypatch.syspath_prepend(folder)
    importlib.import_module("engine_with_constants")
    assert drawn(0) == before
    # Any other use of Hypothesis in this process puts those constants into its cache.
    with suppress(NoSuchExample):
        find(st.integers(1000, 10**6), lambda value: False, random=Random(0), settings=QUICK)
    assert drawn(0) == before


def test_drawing_ends_when_the_taker_says_so():
    values = []
    draw(st.integers(), 100, 0, lambda value: not values.append(value) and len(values) < 3)
    assert len(values) == 3
