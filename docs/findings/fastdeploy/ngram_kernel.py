"""N-gram matching gives a stopped row another step, and hybrid matching drafts -1. Needs a GPU."""

from _gpu import ints, longs
from fastdeploy.model_executor.ops.gpu import hybrid_mtp_ngram, ngram_match

# The request has just used its two tokens. Its seq_lens_decoder is cleared only in the next step.
stopped_row = ints([1])
ngram_match(
    longs([[5, 6, 7, -1]]), longs([[1]]), longs([[2]]), ints([1]), longs([[7, -1]]), stopped_row,
    ints([0]), ints([2]), longs([[2]]), 3, 1,
)  # fmt: skip

# A request has resumed with four tokens of output. The drafter's history was filled with -1, and
# has only the newest token and the draft 9, at indices 0 and 1.
drafts, resumed_row = longs([[8, 9, -1]]), ints([2])
hybrid_mtp_ngram(
    longs([[1, 2, 3]]), longs([[3]]), longs([[8, 9, -1, -1, -1, -1, -1, -1]]), longs([[5]]),
    ints([2]), drafts, resumed_row, ints([6]), longs([[20]]), 3, 2, 2,
)  # fmt: skip
verified = drafts.tolist()[0][1 : resumed_row.item()]
assert (stopped_row.item(), min(verified)) == (0, 9), (
    f"a stopped row runs {stopped_row.item()} token; a resumed row verifies {verified}"
)
