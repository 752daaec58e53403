"""Hypothesis properties of `mtpref` and `mtpcheck.guard`, written with public names only.

Each property is followed by a test that shows it failing on a broken implementation.
"""

from contextlib import nullcontext
from functools import cache

import numpy as np
import pytest
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st

from mtpcheck.guard import MetadataGuard, SharedMetadataError
from mtpref import LLM, SamplingParams

pytestmark = pytest.mark.usefixtures("draws_fixed_by_seed")

VOCAB_SIZE = 128  # of the built-in model
BUFFER_SIZE = 8

prompts = st.lists(st.integers(0, VOCAB_SIZE - 1), min_size=1, max_size=20)
batches = st.lists(prompts, min_size=1, max_size=3)
draft_counts = st.integers(1, 4)
lengths = st.integers(1, 10)
views = st.slices(BUFFER_SIZE).map(lambda view: slice(view.start, view.stop))
positions = st.integers(0, BUFFER_SIZE - 1)

repeatable = settings(max_examples=30, deadline=None, database=None)
#: For a test that is expected to fail, where a smaller example is of no use.
without_shrinking = settings(repeatable, phases=[Phase.generate], report_multiple_bugs=False)


@cache
def engine(num_drafts):
    # Without the prefix cache, an example does not depend on the examples before it.
    return LLM(num_speculative_tokens=num_drafts, enable_prefix_caching=False)


def decode(batch, num_drafts, max_tokens):
    params = SamplingParams(temperature=0, max_tokens=max_tokens, ignore_eos=True)
    return [output.token_ids for output in engine(num_drafts).generate(batch, params)]


def decode_accepting_every_draft(batch, num_drafts, max_tokens):
    """A broken decoder, whose output has the drafts of each step whether or not they are right."""
    llm, outputs = engine(num_drafts), {str(index): [] for index in range(len(batch))}
    params = SamplingParams(temperature=0, max_tokens=max_tokens, ignore_eos=True)
    for request_id, prompt in zip(outputs, batch, strict=True):
        llm.add_request(request_id, prompt, params)
    while llm.has_unfinished_requests():
        for step in llm.step().requests:
            outputs[step.request_id] += (
                step.draft_token_ids + step.new_token_ids[step.num_accepted :]
            )
    return [tokens[:max_tokens] for tokens in outputs.values()]


def check_speculation_is_lossless(speculate, batch, num_drafts, max_tokens):
    assert speculate(batch, num_drafts, max_tokens) == decode(batch, 0, max_tokens)


@seed(0)
@repeatable
@given(batches, draft_counts, lengths)
def test_greedy_speculation_gives_the_tokens_of_plain_decoding(batch, num_drafts, max_tokens):
    check_speculation_is_lossless(decode, batch, num_drafts, max_tokens)


def test_the_speculation_property_fails_if_every_draft_is_accepted():
    @seed(0)
    @without_shrinking
    @given(batches, draft_counts, lengths)
    def broken(batch, num_drafts, max_tokens):
        check_speculation_is_lossless(decode_accepting_every_draft, batch, num_drafts, max_tokens)

    with pytest.raises(AssertionError):
        broken()


def check_guard_reports_only_visible_writes(guard, view, position):
    buffer = np.zeros(BUFFER_SIZE)
    metadata = {"seq_lens": buffer[view]}
    reported = False
    try:
        with guard(drafter=metadata):
            buffer[position] += 1
    except SharedMetadataError:
        reported = True
    assert reported == (position in range(BUFFER_SIZE)[view])


@seed(0)
@repeatable
@given(views, positions)
def test_the_guard_fails_exactly_when_a_write_lands_in_the_held_view(view, position):
    check_guard_reports_only_visible_writes(MetadataGuard, view, position)


@pytest.mark.parametrize(
    "guard",
    [lambda drafter: nullcontext(), lambda drafter: MetadataGuard(whole=drafter["seq_lens"].base)],
    ids=["holds-nothing", "holds-the-whole-buffer"],
)
def test_the_guard_property_fails_for_a_guard_that_holds_the_wrong_memory(guard):
    @seed(0)
    @without_shrinking
    @given(views, positions)
    def broken(view, position):
        check_guard_reports_only_visible_writes(guard, view, position)

    with pytest.raises(AssertionError):
        broken()
