"""An adapter finds what an engine has moved or renamed, and says so when it cannot."""

import sys
from types import SimpleNamespace

import pytest

from mtpcheck._internal.worker.engine_import import load_backend
from mtpcheck._internal.worker.engines.definitions import find, replace_everywhere
from mtpcheck._internal.worker.engines.protocol import MissingError, UnsupportedError
from mtpcheck._internal.worker.engines.reflection import member, overwrite
from mtpcheck._internal.worker.handlers import Handlers

ADAPTER = """
from toy.core.batch import Batch

class Backend:
    speculative_code, speculative_names = ("core/batch.py",), ("Batch",)
    version = device = runner = stand_ins = weights = None

    def __init__(self, options):
        self.batch = Batch
"""
BATCH = "class Batch:\n    pass\n"


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """Gives a function that writes the engine `toy` from its files, and returns its folder."""
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.syspath_prepend(tmp_path)

    def write(files):
        files = {f"toy/{name}": text for name, text in {"__init__.py": "", **files}.items()}
        files |= {"toy_adapter/__init__.py": "", "toy_adapter/backend.py": ADAPTER}
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return tmp_path / "toy"

    yield write
    for name in [name for name in sys.modules if name.split(".")[0] in ("toy", "toy_adapter")]:
        del sys.modules[name]


def load(package):
    return load_backend("toy_adapter.backend:Backend", package, None, None)


@pytest.mark.parametrize(
    ("files", "module"),
    [
        ({"core/batch.py": BATCH, "other.py": BATCH}, "toy.core.batch"),
        ({"core/batch.py": "", "core/rows.py": BATCH}, "toy.core.rows"),
        ({"state/__init__.py": BATCH, "other.py": "class BatchState: ..."}, "toy.state"),
    ],
)
def test_an_adapter_imports_a_class_from_wherever_it_is(toy, files, module):
    assert load(toy(files)).batch.__module__ == module


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.py": BATCH, "b.py": BATCH}, "several modules define it: toy.a, toy.b"),
        ({"core/batch.py": "class Rows: ..."}, "needs Batch, which toy.core.batch lacks"),
        ({}, "no other module defines Batch"),
    ],
)
def test_a_missing_or_ambiguous_name_is_refused_by_name(toy, files, message):
    with pytest.raises(UnsupportedError, match=message):
        load(toy(files))


@pytest.mark.parametrize("importer", ["__init__.py", "core/batch.py"])
def test_the_engines_own_stale_import_still_fails(toy, importer):
    with pytest.raises(ModuleNotFoundError, match=r"toy\.old"):
        load(toy({importer: "from toy.old import Batch", "new.py": BATCH}))


def test_a_patch_reaches_every_user_of_a_moved_function(toy):
    user = f"from toy.new import size\n{BATCH}def rows():\n    return size()\n"
    load(toy({"core/batch.py": user, "new.py": "def size():\n    return 1\n"}))
    replace_everywhere("toy.old", "size", lambda: 2)
    assert find("toy.core.batch", "rows")() == 2


def test_line_coverage_follows_a_moved_file(toy, tmp_path, monkeypatch):
    monkeypatch.setattr("mtpcheck._internal.worker.line_coverage.cover", lambda files: None)
    package, options = toy({"rows.py": BATCH}), {"shared_folder": str(tmp_path)}
    worker = Handlers("toy_adapter.backend:Backend", str(package), None, options, [])
    assert worker.describe_engine()["files"] == [str(package / "rows.py")]


class Runner:
    def sort_rows(self, order):
        return self.condense()

    def drop_rows(self, order):
        return self.release()


def test_a_renamed_method_is_found_only_if_it_alone_has_the_role():
    runner = Runner()
    assert member(runner, "reorder", "order", "condense") == runner.sort_rows
    with pytest.raises(MissingError, match=r"needs reorder.* may now be drop_rows or sort_rows"):
        member(runner, "reorder", "order")


def test_a_renamed_attribute_is_not_set_to_no_effect():
    with pytest.raises(MissingError, match="needs enable_reorder"):
        overwrite(SimpleNamespace(reorders=False), "enable_reorder", True)
