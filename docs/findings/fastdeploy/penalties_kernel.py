"""With MTP, penalties count neither the prompt nor the drafts before a token. Needs a GPU."""

from _gpu import floats, ints, longs
from fastdeploy.model_executor.ops.gpu import speculate_get_token_penalty_multi_scores

# The prompt is token 1, and the output so far token 2. Row 1 follows the draft, token 3.
logits, one, zero = floats([[4.0] * 8] * 2), floats([[1]]), floats([[0]])
speculate_get_token_penalty_multi_scores(
    longs([[1, 2, -1, -1]]), longs([[1]]), logits, floats([[2]]), zero, zero, one, longs([[-1]]),
    longs([1]), longs([[1]]), longs([[0]]), longs([[7]]), ints([2]), ints([0, 0]), ints([0, 2]), 4,
)  # fmt: skip
after_draft = logits[1, 1:4].tolist()
assert after_draft == [2, 2, 2], f"repetition_penalty=2 gives tokens 1 to 3 {after_draft}"
