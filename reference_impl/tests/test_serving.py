"""What `step` shows, and the parts of serving that leave no trace in the tokens."""

import gc
import sys

import pytest

from mtpref import LLM, SamplingParams
from mtpref_testkit.subjects import Subject


def greedy(max_tokens=16):
    return SamplingParams(temperature=0, max_tokens=max_tokens, ignore_eos=True)


@pytest.mark.parametrize("reorder", [False, True])
def test_a_step_shows_its_metadata(reorder):
    llm = LLM(block_size=4, reorder=reorder)
    llm.add_request("short", [1], greedy(1))
    llm.add_request("decode", [5, 17, 3], greedy())
    first = llm.step()
    assert [output.request_id for output in first.finished] == ["short"]
    llm.add_request("prefill", [9] * 5, greedy())  # It takes the row that "short" has left.
    step = llm.step()

    assert step.requests[0].draft_token_ids == first.requests[1].next_draft_token_ids
    metadata, rows = step.metadata, {"prefill": [0, 1, 2, 3, 4], "decode": [3, 4, 5]}
    assert metadata.request_ids == (["decode", "prefill"] if reorder else ["prefill", "decode"])
    assert metadata.positions == [at for name in metadata.request_ids for at in rows[name]]
    sink, full, window = metadata.groups
    assert [sink.kind, full.kind, window.kind] == ["static_sink", "full", "sliding_window"]
    assert sink.seq_lens == [length + 4 for length in full.seq_lens]
    assert [table[0] for table in sink.block_table] == [1, 1]
    assert metadata.drafter == sink
    assert full.slot_mapping == [
        table[at // 4] * 4 + at % 4
        for name, table in zip(metadata.request_ids, full.block_table, strict=True)
        for at in rows[name]
    ]


def test_async_scheduling_launches_a_step_before_it_reads_the_last():
    llm = LLM(async_scheduling=True)
    output = llm.add_request("a", [5, 17, 3], greedy())
    assert llm.step().requests == []
    assert [request.is_decode for request in llm.step().requests] == [False]
    assert llm._runner.batch.num_tokens[0] > 3 + len(output.token_ids)


@pytest.mark.parametrize("async_scheduling", [False, True])
def test_an_aborted_id_can_be_used_again_at_once(async_scheduling):
    llm = LLM(async_scheduling=async_scheduling)
    llm.add_request("other", [7], greedy())
    old = llm.add_request("a", [1, 2, 3], greedy())
    llm.step()
    llm.step()
    assert llm.abort("a") is old
    assert llm.abort("a") is None
    kept = list(old.token_ids)
    new = llm.add_request("a", [5, 17, 3], greedy())
    while llm.has_unfinished_requests():
        llm.step()
    assert (old.token_ids, old.finish_reason) == (kept, "abort")
    assert new.token_ids == Subject.builtin().oracle().generate_greedy([5, 17, 3], greedy())


def test_a_block_is_shared_only_if_the_token_after_it_is_the_same():
    llm, prompt = LLM(block_size=4), list(range(10, 23))
    llm.generate([prompt], greedy(1))
    [same] = llm.generate([prompt], greedy(1))
    [other] = llm.generate([[*prompt[:12], 99]], greedy(1))
    assert (same.num_cached_tokens, other.num_cached_tokens) == (12, 8)


def test_a_window_gives_back_the_blocks_behind_it():
    llm = LLM(block_size=4)
    llm.add_request("a", range(100), greedy())
    llm.step()
    assert [len(pool.ref_counts) for pool in llm._scheduler.blocks.pools] == [26, 26, 3]


def test_an_interrupted_generate_leaves_a_sound_engine(monkeypatch):
    llm = LLM()
    [expected] = LLM().generate([[5, 17, 3]], greedy())

    def interrupt(*args):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(llm._runner.drafter, "propose", interrupt)
        with pytest.raises(KeyboardInterrupt):
            llm.generate([[5, 17, 3]], greedy())
    assert not llm.has_unfinished_requests()
    assert llm.generate([[5, 17, 3]], greedy())[0].token_ids == expected.token_ids


def test_nothing_is_kept_of_a_finished_request():
    llm = LLM(block_size=2, num_blocks=64, async_scheduling=True)

    def serve(first):
        llm.generate([[n % 128, n // 128, 3, 4] for n in range(first, first + 320)], greedy(3))
        gc.collect()
        return sys.getallocatedblocks()

    serve(0)
    before = serve(320)
    assert serve(640) - before < 160  # One object kept for each request would be 320.
