"""Three ways in which outputs are not put back in order after a reorder. Runs on a CPU."""

import _cpu  # noqa: F401
import paddle
from fastdeploy.worker.input_batch import recover_batch_index_for_sampler_output
from fastdeploy.worker.output import LogprobsTensors, SamplerOutput

SWAPPED = {0: 1, 1: 0}
problems = []


def recovered(what, logprobs=None, **fields):
    output = SamplerOutput(paddle.to_tensor([[7], [8]]), logprobs, **fields)
    try:
        recover_batch_index_for_sampler_output(output, SWAPPED, True)
    except AttributeError as error:
        problems.append(f"{what}: {error!r:.100}")
    return output


def logprobs(tokens):
    return LogprobsTensors(*[paddle.zeros([tokens, 1])] * 3)


offsets = recovered("any output", cu_batch_token_offset=paddle.to_tensor([0, 1, 2]))
if offsets.cu_batch_token_offset.tolist() != [0, 1, 2]:
    problems.append(f"one token each gives the offsets {offsets.cu_batch_token_offset.tolist()}")
recovered("logprobs", logprobs(2))
assert not problems, "\n".join(["", *problems])
