"""What real runs on faulty engines store for their pictures and charts."""

import subprocess

import pytest

from mtpcheck._internal.commands.faults.definitions import load_faults
from mtpcheck._internal.commands.source_pictures import scan_with_pictures

QUICK = ("--profile", "quick")


@pytest.fixture(scope="module")
def faulty(edited):
    return lambda *names: edited(*(edit for fault in load_faults(names) for edit in fault.edits))


def pictures(run):
    return {(f.check, f.subject): f.picture for f in run.findings}


def test_a_call_has_its_source_its_other_calls_and_a_diff_that_mends_it(edited):
    short = ("engine/_drafter.py", "(logits, batch, shape)[", "(logits, batch)[")
    root = edited(short, *load_faults(["sink-builder-rebinds-block-table"])[0].edits)
    failing, shared = scan_with_pictures(root / "mtpref", root, ["calls", "aliasing"], len).findings
    excerpt, call = failing.picture.excerpts[0], failing.picture.call
    assert "probabilities(logits, batch)" in excerpt.lines[excerpt.line - excerpt.first]
    assert call.signatures == ("probabilities(logits, batch, shape)",)
    assert [site.status for site in call.sites] == ["failed", "bound"]
    assert call.sites[0].error.startswith("TypeError")
    alias = shared.picture.alias
    assert (alias.field, alias.in_place, alias.holders) == (
        "block_table",
        False,
        ("drafter_common",),
    )
    subprocess.run(["git", "apply"], input=call.diff, text=True, cwd=root, check=True)
    assert not scan_with_pictures(root / "mtpref", root, ["calls"], len).findings


def test_laws_mark_the_wrong_cell_the_holder_and_the_biased_tokens(checked, faulty):
    root = faulty(
        "logit-bias-not-swapped",
        "ranks-not-recovered",
        "sink-builder-writes-seq-lens",
        "resample-from-target",
    )
    found = pictures(checked("run", root, "--checks", "batch,metadata,sampling", *QUICK).run)
    *before, last = found["batch", "logit_bias in swap"].slots.frames
    assert [(frame.requests, frame.wrong) for frame in before] == [(("A",), ()), (("A", "B"), ())]
    assert (last.requests, last.values, last.wrong) == (("B", "A"), ("A", "B"), (0, 1))
    last = found["batch", "logprobs.ranks"].slots.frames[-1]
    assert (last.requests[:3], last.values[:3]) == (("A", "B", "B"), ("B", "B", "A"))
    alias = found["metadata", "seq_lens in the static-sink builder"].alias
    assert (alias.in_place, alias.holders) == (True, ("the drafter's metadata",))
    shares = found["sampling", "token_ids with temperature"].shares
    assert sum(shares.got) == pytest.approx(1, abs=1e-3)
    assert max(got - due for got, due in zip(shares.got, shares.expected, strict=True)) > 0.03


def test_a_wrong_draft_is_placed_in_its_round_and_lowers_acceptance(checked, faulty):
    root = faulty("drafter-reads-rejected-state")
    run = checked("run", root, "--checks", "decoding", *QUICK).run
    drawn = next(f for f in run.findings if f.rule == "wrong-draft").picture.divergence
    (at_fault,) = [each for each in drawn.got.rounds if each.start == drawn.round]
    assert at_fault.drafts[drawn.at - drawn.round] != drawn.clean_draft
    assert drawn.got.tokens == drawn.expected.tokens
    assert drawn.margin > drawn.tolerance
    (measured,) = run.measurements
    assert measured.drafted[0] > measured.accepted[0] > measured.accepted[2] > 0
    assert min(*measured.seconds, *measured.plain_seconds) > 0
    mixes = run.checks[0].mixes
    on, off = (mixes.values.index(f"reorder={value}") for value in (1, 0))
    assert mixes.cases[on][off] == 0 < mixes.cases[on][on]


def test_a_comparison_has_both_streams_with_their_drafts(checked, edited):
    lenient = ("kernels/_torch.py", "accepted.cumprod(1).sum(1)", "accepted.sum(1)")
    run = checked("compare", "reference", edited(lenient), "--profile", "quick").run
    for finding in (finding for finding in run.findings if finding.rule != "biased"):
        drawn = finding.picture.divergence
        assert drawn.expected.tokens[: drawn.at] == drawn.got.tokens[: drawn.at]
        assert drawn.margin > drawn.tolerance
        for each in drawn.expected.rounds[:-1]:
            kept = drawn.expected.tokens[each.start : each.start + each.accepted]
            assert each.drafts[: each.accepted] == kept
    assert "other-token" in [finding.rule for finding in run.findings]
