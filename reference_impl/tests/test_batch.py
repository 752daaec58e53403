"""The persistent batch and recovery, with no model."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mtpref import SamplingParams
from mtpref._config import EngineConfig
from mtpref.engine._batch import PersistentBatch
from mtpref.engine._recovery import recover_batch_index
from mtpref.engine._request import Request
from mtpref.engine._sampler_output import LogprobsTensors, SamplerOutput
from mtpref.kernels._torch import prefix_sums

IDS = [str(number) for number in range(6)]


def row_of(batch, request_id):
    row = batch.request_ids.index(request_id)
    fields = {name: field[row] for name, field in vars(batch).items() if name != "batch_index"}
    return {name: v.tolist() if isinstance(v, torch.Tensor) else v for name, v in fields.items()}


def output_for(order):
    """Request n has n % 3 tokens, and each of its values says whose it is."""
    counts = torch.tensor([int(name) % 3 for name in order], dtype=torch.int64)
    entries = [10 * int(name) + at for name in order for at in range(int(name) % 3)]
    marks = torch.tensor([*entries, 0, 0])
    logprobs = LogprobsTensors(marks[:, None], -marks[:, None].float(), marks, prefix_sums(counts))
    return SamplerOutput(torch.tensor([[int(name)] for name in order]), logprobs)


@settings(max_examples=60, deadline=None, database=None, derandomize=True)
@given(st.sets(st.sampled_from(IDS), max_size=5), st.sets(st.sampled_from(IDS)))
def test_rows_and_outputs_stay_with_their_requests(removed, decoding):
    batch = PersistentBatch(EngineConfig(max_num_seqs=8, max_model_len=16), 8, 2)
    for n, name in enumerate(IDS):
        params = SamplingParams(temperature=n + 1, top_k=n, logit_bias={n: 1}, max_tokens=4)
        row = batch.add(Request(name, [n] * (n + 1), params, seed=n))
        batch.set_blocks(row, [[n], [n + 1]])
    rows = {name: row_of(batch, name) for name in IDS if name not in removed}
    for name in removed:
        batch.remove(name)
    batch.condense()
    wanted = batch.mark_order()
    batch.reorder(decoding)

    order = batch.request_ids[: len(rows)]
    assert {name: row_of(batch, name) for name in order} == rows
    assert order == sorted(order, key=lambda name: name not in decoding)
    got = recover_batch_index(output_for(order), batch.batch_index[: len(rows)], True)
    expected = output_for(wanted)
    assert got.token_ids.tolist() == expected.token_ids.tolist()
    torch.testing.assert_close(vars(got.logprobs), vars(expected.logprobs), rtol=0, atol=0)
