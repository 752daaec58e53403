"""The data that real runs on faulty engines store for the report's pictures and charts."""

import pytest

from mtpcheck._internal.commands.faults.definitions import load_faults

pytestmark = pytest.mark.xdist_group("pictures")  # the tests share three costly runs

QUICK = ("--profile", "quick")


def edits_of(*fault_names):
    return [edit for fault in load_faults(fault_names) for edit in fault.edits]


@pytest.fixture(scope="module")
def pictures(checked, edited):
    """The pictures of the batch, metadata and sampling laws, by check and subject."""
    edits = edits_of(
        "logit-bias-not-swapped",
        "ranks-not-recovered",
        "sink-builder-writes-seq-lens",
        "resample-from-target",
    )
    run = checked("run", edited(*edits), "--checks", "batch,metadata,sampling", *QUICK).run
    return {(finding.check, finding.subject): finding.picture for finding in run.findings}


@pytest.fixture(scope="module")
def decoding_run(checked, edited):
    """A run of the decoding law on an engine that proposes wrong drafts."""
    root = edited(*edits_of("drafter-reads-rejected-state"))
    return checked("run", root, "--checks", "decoding", *QUICK).run


@pytest.fixture(scope="module")
def divergences(checked, edited):
    """Where an engine that accepts drafts after a rejected one differs from the reference."""
    lenient = ("kernels/_torch.py", "accepted.cumprod(1).sum(1)", "accepted.sum(1)")
    run = checked("compare", "reference", edited(lenient), *QUICK).run
    assert "other-token" in [finding.rule for finding in run.findings]
    return [finding.picture.divergence for finding in run.findings if finding.rule != "biased"]


def test_a_field_that_misses_a_swap_is_marked_in_the_last_frame_only(pictures):
    *before, last = pictures["batch", "logit_bias in swap"].slots.frames
    assert [(frame.requests, frame.wrong) for frame in before] == [(("A",), ()), (("A", "B"), ())]
    assert (last.requests, last.values, last.wrong) == (("B", "A"), ("A", "B"), (0, 1))


def test_an_output_in_the_wrong_order_shows_whose_value_each_row_has(pictures):
    last = pictures["batch", "logprobs.ranks"].slots.frames[-1]
    assert (last.requests[:3], last.values[:3]) == (("A", "B", "B"), ("B", "B", "A"))


def test_a_write_to_shared_metadata_names_the_other_holder(pictures):
    alias = pictures["metadata", "seq_lens in the static-sink builder"].alias
    assert (alias.in_place, alias.holders) == (True, ("the drafter's metadata",))


def test_the_token_frequencies_of_a_biased_sampler_show_the_bias(pictures):
    shares = pictures["sampling", "token_ids with temperature"].shares
    assert sum(shares.got) == pytest.approx(1, abs=1e-3)
    excess = [got - expected for got, expected in zip(shares.got, shares.expected, strict=True)]
    assert max(excess) > 0.03


def test_a_wrong_draft_is_located_in_its_round(decoding_run):
    finding = next(finding for finding in decoding_run.findings if finding.rule == "wrong-draft")
    divergence = finding.picture.divergence
    (at_fault,) = [round_ for round_ in divergence.got.rounds if round_.start == divergence.round]
    assert at_fault.drafts[divergence.at - divergence.round] != divergence.clean_draft
    assert divergence.got.tokens == divergence.expected.tokens
    assert divergence.margin > divergence.tolerance


def test_acceptance_is_measured_for_each_draft_position(decoding_run):
    (measured,) = decoding_run.measurements
    assert measured.drafted[0] > measured.accepted[0] > measured.accepted[2] > 0


def test_speed_is_measured_with_and_without_speculation(decoding_run):
    (measured,) = decoding_run.measurements
    assert min(*measured.seconds, *measured.plain_seconds) > 0


def test_scenarios_are_counted_for_each_pair_of_features(decoding_run):
    mixes = decoding_run.checks[0].mixes
    on, off = (mixes.values.index(f"reorder={value}") for value in (1, 0))
    assert mixes.cases[on][off] == 0 < mixes.cases[on][on]


def test_a_comparison_stores_both_streams_and_where_they_diverge(divergences):
    for divergence in divergences:
        assert divergence.expected.tokens[: divergence.at] == divergence.got.tokens[: divergence.at]
        assert divergence.margin > divergence.tolerance


def test_the_accepted_drafts_of_a_comparison_match_its_tokens(divergences):
    for divergence in divergences:
        for round_ in divergence.expected.rounds[:-1]:
            tokens = divergence.expected.tokens[round_.start : round_.start + round_.accepted]
            assert round_.drafts[: round_.accepted] == tokens
