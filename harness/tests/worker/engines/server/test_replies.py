"""Every engine's reply fields and counters are read, whatever the server says that it is."""

import pytest

from mtpcheck._internal.results.top_logprobs import have_whole_tops
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.server.backend import known_dialects
from mtpcheck._internal.worker.engines.server.replies import read_draft_counters, read_output


def read(**choice):
    return read_output([{"choices": [choice]}], Params(), {}, known_dialects())


@pytest.mark.parametrize("field", ["token_ids", "completion_token_ids"])
def test_token_ids_are_read_from_each_engines_field(field):
    assert read(**{field: [5, 6]}).tokens == [5, 6]


def test_a_value_under_a_shared_text_is_not_taken_for_the_chosen_tokens():
    byte = "\N{REPLACEMENT CHARACTER}"
    tops = [{byte: -3.0, "a": -2.0}, {"a": -1.0, "b": -2.0}]
    logprobs = {"tokens": [byte, "a"], "token_logprobs": [-1.0, -1.0], "top_logprobs": tops}
    chunks = [{"choices": [{"token_ids": [200, 5], "logprobs": logprobs}]}]
    entries = read_output(chunks, Params(logprobs=2), {"a": 5, "b": 6}, known_dialects()).logprobs
    assert (entries[0].top_tokens, entries[0].top_logprobs) == ((200, 5), (-1.0, -2.0))
    assert [have_whole_tops(entry) for entry in entries] == [False, True]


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
