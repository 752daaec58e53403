"""The bugs that mtpcheck was made for, put into the reference engine: found and replayed."""

import pytest

from mtpcheck._internal.commands.faults.definitions import load_faults

CASES = {
    "recovery-call-lacks-argument": {"calls": "missing-argument", "batch": "crash"},
    "draft-logits-call-lacks-argument": {"calls": "missing-argument", "decoding": "crash"},
    "sink-builder-rebinds-block-table": {"aliasing": "shared-rebind", "metadata": "shared-rebind"},
    "sink-builder-writes-seq-lens": {"aliasing": "shared-write", "metadata": "shared-write"},
    "base-constructor-runs-late": {"init": "reset-by-base", "metadata": "wiped-members"},
}


@pytest.mark.parametrize("name", CASES)
def test_the_source_and_a_law_point_at_one_line(name, checked, edited, mtpcheck):
    (fault,) = load_faults([name])
    root = edited(*fault.edits)
    done = checked("run", root, "--checks", ",".join(CASES[name]), "--profile", "quick")
    assert done.returncode == 1
    from_source, from_law = done.run.errors
    assert {f.check: f.rule for f in done.run.errors} == CASES[name]
    assert (from_source.path, from_source.line) == (from_law.path, from_law.line)
    assert len(from_law.steps) <= 4
    if from_law.rule == "crash":  # shown as one bug
        assert done.stdout.count("error[") == 1
        assert f"confirmed    by {from_law.check}: " in done.stdout
    replay = done.out / from_law.replay
    assert mtpcheck("replay", replay).returncode == 1
    assert mtpcheck("replay", replay, "reference").returncode == 0
