import pytest

ENGINE = """
from copy import copy
from dataclasses import dataclass, replace
from torch import Tensor
@dataclass
class Common:
    lengths: Tensor
    table: Tensor
    longest: int
class Builder:
    table = None
    def build(self, common): return (common.lengths, common.table)
class SinkBuilder(Builder):
    def build(self, common):
        {first}
        {second}
        return super().build(common)
class Runner:
    def __init__(self, builders: list[Builder]):
        self.builders = builders
    def prepare(self, base: Common):
        for_drafter, built = None, []
        for builder in self.builders:
            common = copy(base)
            if for_drafter is None:
                for_drafter = {kept}
            built.append(builder.build(common))
        return built, for_drafter
"""
WRITE, REBIND = "  # error: shared-write", "  # error: shared-rebind"


@pytest.mark.parametrize(
    ("kept", "first", "second"),
    [
        ("common", "common.lengths[:] = 4" + WRITE, "common.table = self.table" + REBIND),
        ("copy(common)", "common.lengths[:] = 4" + WRITE, "common.table = self.table"),
        ("common", "common.lengths += 4" + WRITE, "common.longest += 4" + REBIND),
        ("copy(common)", "common.lengths.add_(4)" + WRITE, "common.longest += 4"),
        ("common", "view = common.lengths[:2]", "view.zero_()" + WRITE),
        ("common", "common = copy(common)", "common.lengths[:] = 4" + WRITE),
        ("common", "common = copy(common)", "common.lengths = common.lengths + 4"),
        ("common", "common = replace(common, lengths=common.lengths + 0)", "common.lengths[:] = 4"),
        ("copy(common)", "common.lengths = common.lengths.clone()", "common.lengths[:] = 4"),
        ("common", "lengths = common.lengths.clone()", "lengths[:] = 4"),
        ("common", "longest = common.longest", "longest += 4"),
    ],
)
def test_a_shallow_copy_cures_rebinding_but_not_writing_in_place(project, kept, first, second):
    project.check(ENGINE.format(kept=kept, first=first, second=second))


def test_a_finding_shows_the_alias_the_write_and_the_later_read(project):
    text = ENGINE.format(kept="common", first="pass", second="common.table = None" + REBIND)
    notes = {note.label: note.text for note in project.check(text).findings[0].notes}
    assert notes["alias"] == "for_drafter = common"
    assert notes["passed at"] == "builder.build(common)"
    assert notes["written at"].startswith("common.table = None")
    assert notes["read at"] == "return built, for_drafter"


def test_loop_iterations_share_a_tensor_without_any_alias(project):
    project.check("""
        class Plain:
            def build(self, meta):
                return [meta.lengths]
        class Sink(Plain):
            def build(self, meta):
                meta.lengths[:] = 1  # error: shared-write
                meta.slots[:] = 1
                return [meta.lengths]
        def prepare(builders: list[Plain], lengths, make):
            for builder in builders:
                builder.build(make(lengths=lengths, slots=lengths.clone()))
    """)
