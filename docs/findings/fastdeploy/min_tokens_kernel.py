"""With MTP, a stop sequence ends a request before min_tokens. Needs a GPU."""

from _gpu import flags, ints, longs
from fastdeploy.model_executor.ops.gpu import speculate_set_stop_value_multi_seqs

# One token is out, this step brings three, and min_tokens is 4. The stop is the first token.
emitted, count = longs([[5, 6, 7]]), ints([3])
speculate_set_stop_value_multi_seqs(
    emitted, count, longs([[1, 9, -1, -1]]), longs([[1]]), longs([[1]]), flags([[False]]),
    ints([3]), longs([[[9, -1]]]), ints([[1]]), longs([[2]]), longs([[4]]),
)  # fmt: skip
assert 1 + count.item() >= 4, f"the request ends after {1 + count.item()} tokens"
