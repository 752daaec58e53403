"""A scan that reuses cached outcomes must give the same result as a scan without the cache."""

from dataclasses import replace

import pytest

from mtpcheck._internal.results.model import SOURCE_CHECKS
from mtpcheck._internal.static.incremental import batches
from mtpcheck._internal.static.scan import Scanner

TREE = """
    --- pkg/__init__.py
    from pkg.steps import step
    --- pkg/steps.py
    def step(a): ...
    def leap(a, b): ...
    --- pkg/base.py
    class Backend:
        def __init__(self):
            self.size = 1
        def run(self):
            return self.compute(self.size)
        def compute(self, x): ...
    --- pkg/middle.py
    from pkg.base import Backend
    class Plain: ...
    Parent = Plain
    --- pkg/leaf.py
    from pkg.middle import Parent
    class Leaf(Parent):
        def compute(self): ...
    --- pkg/pools.py
    from typing import NamedTuple
    class Small:
        def take(self): ...
    class Large:
        def take(self, count): ...
    class Holder:
        def __init__(self):
            self.pool = None
            self.spare = Small()
    class Pair:
        first: int
    class Hooks(NamedTuple):
        done: object
    def make():
        return Small()
    --- pkg/writer.py
    class Meta: ...
    def build(meta):
        part = Meta()
        part.width = 0
        return meta.length
    --- pkg/user.py
    import torch
    import pkg
    from pkg import ops
    from pkg.pools import Holder, Hooks, Pair, make
    from pkg.writer import build
    def use(holder: Holder, pair: Pair, block_manager, meta):
        pkg.step(1)
        make().take()
        holder.pool.take()
        holder.spare.take()
        ops.leap()
        block_manager.free_blocks()
        pair.first = 2
        ops.gather(1, 2)
        torch.ops.pkg.mix(1)
        kept = meta
        build(meta)
        return kept.length, kept.width
    def finish(hooks: Hooks):
        hooks.done(1)
    def drain(pool):
        pool.take()
    def wrong(flag):
        pkg.steps.leap(0, b=flag)
        pkg.steps.leap(1)
    --- pkg/ops.py
    # room
    --- pkg/other.py
    from pkg.pools import Holder, Hooks, Large
    from pkg.user import drain
    # room
    --- pkg/apart.py
    def alone(a): ...
    alone()
    --- csrc/gather.cc
    PD_BUILD_STATIC_OP(gather).Inputs({"x", "y"}).Outputs({"out"});
"""
# Each changes a finding in a file that it does not touch.
EDITS = {
    "a signature": ("pkg/steps.py", "step(a)", "step(a, b)"),
    "a re-export": ("pkg/__init__.py", "import step", "import leap as step"),
    "the line of a definition": ("pkg/steps.py", "def leap", "\n\ndef leap"),
    "what a factory returns": ("pkg/pools.py", "return Small", "return Large"),
    "a base, by way of an alias": ("pkg/middle.py", "Parent = Plain", "Parent = Backend"),
    "a class becomes frozen": ("pkg/pools.py", "class Pair:", "class Pair(NamedTuple):"),
    "a callee starts to write": ("pkg/writer.py", "return", "meta.length = 0\n    return"),
    "a declaration in C++": ("csrc/gather.cc", '"y"', '"y", "z"'),
    "a first caller": ("pkg/other.py", "# room", "drain(Large())\n# room"),
    "a first callable in a field": ("pkg/other.py", "# room", "Hooks(lambda: 0)\n# room"),
    "a first assignment": ("pkg/other.py", "# room", "Holder().pool = Large()\n# room"),
    "a first class with a method": (
        "pkg/other.py",
        "# room",
        "class BlockManager:\n    def free_blocks(self, request): ...\n# room",
    ),
    "a first subclass": (
        "pkg/other.py",
        "# room",
        "import pkg.base\nclass Odd(pkg.base.Backend):\n    def compute(self, x, y): ...\n# room",
    ),
    "a registered operator": (
        "pkg/other.py",
        "# room",
        "import torch\ntorch.library.define('pkg::mix(Tensor a, Tensor b) -> Tensor')\n# room",
    ),
    "a callee writes to an alias": ("pkg/writer.py", "part = Meta()", "part = meta"),
    "what a constructor stores": ("pkg/pools.py", "self.spare = Small()", "self.spare = Large()"),
    "a star import": ("pkg/ops.py", "# room", "from pkg.steps import *"),
    "a file that no longer parses": ("pkg/steps.py", "def step", "def def step"),
}


@pytest.fixture(autouse=True)
def _one_file_in_a_batch(monkeypatch):
    monkeypatch.setattr(batches, "FILES_IN_A_BATCH", 1)


def result(project, *, use_cache=True, progress=None):
    scan = Scanner([project.root], use_cache=use_cache, progress=progress).scan(SOURCE_CHECKS)
    checks = [replace(check, seconds=0) for check in scan.run.checks]
    return scan.run.findings, scan.run.stats, checks, scan.fixes


def edit(project, path, old, new):
    project.edit(path, old, new, count=1)


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_updates_the_findings_of_other_files(project, name):
    project.write(TREE)
    before = result(project)
    edit(project, *EDITS[name])
    after = result(project)
    assert after == result(project, use_cache=False)
    changed = set(before[0]) ^ set(after[0])
    places = {note.path for finding in changed for note in (finding, *finding.notes)}
    assert places - {None, EDITS[name][0]}


def test_the_cache_stays_correct_through_a_series_of_edits_and_their_reversal(project):
    project.write(TREE)
    first = result(project)
    for change in EDITS.values():
        edit(project, *change)
        assert result(project) == result(project, use_cache=False)
    project.write(TREE)
    assert result(project) == first


def test_adding_and_removing_a_file_updates_the_findings(project):
    project.write(TREE)
    before = result(project)
    (project.root / "pkg/new.py").write_text(
        "from pkg import user, pools\nuser.drain(pools.Large())"
    )
    assert result(project) == result(project, use_cache=False) != before
    (project.root / "pkg/new.py").unlink()
    assert result(project) == before


def test_only_what_an_edit_can_affect_is_checked_again(project):
    project.write(TREE)
    first, messages = result(project), []
    assert first[3]
    assert result(project, progress=messages.append) == first
    edit(project, "pkg/apart.py", "alone()", "alone(1)")
    assert result(project, progress=messages.append) == result(project, use_cache=False) != first
    assert [text for text in messages if "checking" in text] == [
        "checking 0 files",
        "checking 1 files",
    ]


def test_code_that_has_only_moved_affects_no_other_file(project):
    project.write(TREE)
    first, messages = result(project), []
    edit(project, "pkg/writer.py", "class Meta", "# A comment.\nprint(1)\nclass Meta")
    assert result(project, progress=messages.append)[0] == first[0]
    assert messages[-1] == "checking 1 files"


@pytest.mark.parametrize("path", ["pkg/pools.py", "pkg/steps.py", "pkg/writer.py", "pkg/base.py"])
def test_findings_follow_the_lines_that_they_cite(project, path):
    project.write(TREE)
    for change in list(EDITS.values())[:-1]:
        edit(project, *change)
    before = result(project)
    edit(project, path, "", "\n\n")
    assert result(project) == result(project, use_cache=False) != before
