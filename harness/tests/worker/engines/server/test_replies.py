"""Every engine's reply fields and counters are read, whatever the server says that it is."""

import pytest

from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.server.backend import known_dialects
from mtpcheck._internal.worker.engines.server.replies import read_draft_counters, read_output


def read(**choice):
    return read_output([{"choices": [choice]}], Params(), {}, known_dialects())


@pytest.mark.parametrize("field", ["token_ids", "completion_token_ids"])
def test_token_ids_are_read_from_each_engines_field(field):
    assert read(**{field: [5, 6]}).tokens == [5, 6]


@pytest.mark.parametrize(("by_head", "counts"), [([4, 2, 1], (8, 3)), ([4, 0, 0], (8, 0))])
def test_draft_counts_leave_out_the_targets_own_token_of_each_step(by_head, counts):
    metrics = {"accepted_tokens": sum(by_head), "rejected_tokens": 4 * 3 - sum(by_head)}
    output = read(speculate_metrics=metrics | {"accepted_tokens_per_head": by_head})
    assert (output.drafted, output.accepted) == counts


@pytest.mark.parametrize("engine", ["vllm", "fastdeploy"])
def test_each_engines_counters_are_summed_over_their_labels(engine):
    metrics = (
        f'{engine}:spec_decode_num_draft_tokens_total{{engine="0"}} 4.0\n'
        f'{engine}:spec_decode_num_draft_tokens_total{{engine="1"}} 1e1\n'
        f'{engine}:spec_decode_num_draft_tokens_total{{engine="2"}} NaN\n'
        f"{engine}:spec_decode_num_accepted_tokens_total 3\n"
        "other:spec_decode_num_accepted_tokens_total 100\n"
    )
    assert read_draft_counters(metrics, known_dialects()) == (14, 3)
