"""What a merged run keeps of its shards' gates, selections and seeds."""

from dataclasses import replace

import pytest

from mtpcheck._internal.results.baseline import as_known
from mtpcheck._internal.results.model import (
    ChangedFile,
    CheckResult,
    Finding,
    Gate,
    Run,
    UnreachedChange,
)
from mtpcheck._internal.results.shards import merge_shards

BUG = Finding("batch", "wrong-owner", "error", "A has B's value", "a.py", 10, subject="bias")


def shard(check, *findings, seed=0, not_selected=(), **gate):
    checks, gate = [CheckResult(check, "pass")], Gate("main", "abc", **gate)
    return Run(checks, list(findings), seed=seed, not_selected=not_selected, gate=gate)


def merged_patch(*files):
    (merged,) = merge_shards([shard("batch", patch=(file,)) for file in files]).gate.patch
    return merged


def test_a_check_is_not_selected_only_if_no_shard_ran_it():
    first = shard("calls", not_selected=("init", "batch"))
    second = shard("batch", not_selected=("calls", "init"))
    merged = merge_shards([first, second])
    assert (merged.not_selected, merged.gate) == (("init",), Gate("main", "abc"))


@pytest.mark.parametrize(("check", "seed"), [("calls", 7), ("decoding", None)])
def test_the_seed_is_kept_unless_the_laws_had_several(check, seed):
    assert merge_shards([shard(check, seed=1), shard("batch", seed=7)]).seed == seed


def test_a_finding_that_any_shard_still_has_is_not_fixed():
    shards = [shard("batch", fixed=(BUG,)), shard("batch", as_known(BUG, "old"))]
    assert merge_shards(shards).gate.fixed == ()


def test_the_shard_that_ran_a_check_decides_what_became_of_its_findings():
    moved = replace(BUG, path="b.py")
    gate = merge_shards([shard("calls", not_rechecked=(BUG,)), shard("batch", fixed=(moved,))]).gate
    assert (gate.fixed, gate.not_rechecked) == ((moved,), ())


def test_a_finding_whose_check_no_shard_ran_is_not_rechecked_once():
    shards = [shard(check, not_rechecked=(BUG,)) for check in ("calls", "init")]
    assert merge_shards(shards).gate.not_rechecked == (BUG,)


def test_a_line_that_any_shard_reached_is_reached_and_the_rest_keep_the_closest_guard():
    inner = UnreachedChange(3, 4, "f", "x > 1", 2)
    never_called = ChangedFile(
        "a.py", (), (1, 2, 3, 4, 5), (UnreachedChange(1, 5, "f", "no call"),)
    )
    entered = ChangedFile("a.py", (1, 2, 5), (3, 4), (inner,))
    assert merged_patch(never_called, entered) == merged_patch(entered, never_called) == entered


def test_a_gap_is_split_at_a_line_that_another_shard_reached():
    gap = UnreachedChange(1, 3, "f", "x > 1", 1)
    merged = merged_patch(ChangedFile("a.py", (), (1, 2, 3), (gap,)), ChangedFile("a.py", (2,)))
    assert [(each.first, each.last) for each in merged.gaps] == [(1, 1), (3, 3)]


def test_a_file_is_unmeasured_only_if_no_shard_measured_it():
    unmeasured, measured = ChangedFile("a.py", unmeasured="no law ran"), ChangedFile("a.py", (1,))
    assert merged_patch(unmeasured, measured) == measured
    assert merged_patch(unmeasured, unmeasured) == unmeasured
