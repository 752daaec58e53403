"""Two ways in which a prefill leaves the drafter's KV cache wrong. Needs a GPU."""

from _gpu import flags, ints, longs
from fastdeploy.model_executor.ops.gpu import draft_model_preprocess


def drafter_is_fed(max_tokens):
    """After the target has read [1, 2, 3] of the prompt [1, 2, 3, 4, ...], and sampled 9."""
    inputs, length = longs([[2, 3, 0]]), ints([3])
    draft_model_preprocess(
        longs([[-1, -1]]), inputs, flags([[False]]), length, ints([3]), ints([0]), longs([[0]]),
        flags([False]), longs([[-1] * 8]), longs([[9, -1]]), ints([1]), ints([0]), ints([3]),
        longs([[1]]), flags([[False]]), longs([[max_tokens]]), longs([[9, -1]]), 1, False,
    )  # fmt: skip
    return inputs[0].tolist()[: length.item()]


problems = []
if (fed := drafter_is_fed(max_tokens=8)) != [2, 3, 4]:
    problems.append(f"at a chunk's end the drafter is fed {fed}, not the prompt's [2, 3, 4]")
if not drafter_is_fed(max_tokens=2):
    problems.append("with max_tokens=2 it is fed nothing, and the prefix cache keeps those blocks")
assert not problems, problems
