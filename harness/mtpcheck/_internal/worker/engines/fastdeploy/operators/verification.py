"""Stand-ins that decide which drafts are accepted."""

import numpy as np

from mtpcheck._internal.worker.engines.fastdeploy.operators.ragged import check_block_limit
from mtpcheck._internal.worker.engines.fastdeploy.operators.registry import (
    Flags,
    FloatRows,
    Floats,
    Ints,
    LongRows,
    Longs,
    Unused,
    Values,
    stand_in_for,
)
from mtpcheck._internal.worker.engines.protocol import Array

#: The strategy `topp` accepts any top_p candidate. The two others need the target's own token.
_TOP_P_STRATEGY = 0
#: In the benchmark mode that accepts every draft, the kernel emits this in place of an end token.
_END_SUBSTITUTE = 5


def until_end(tokens: list[int], ends: list[int], room: int) -> tuple[list[int], bool]:
    """Cut `tokens` after the first end token, and say whether the request has ended.

    The request may emit `room` more tokens. The last of those is replaced by an end token.
    """
    for index, token in enumerate(tokens):
        if token in ends or index + 1 >= room:
            return [*tokens[:index], token if token in ends else ends[0]], True
    return tokens, False


@stand_in_for("speculate_decoding/top_p_candidates.cu")
def top_p_candidates(
    probs: Values, top_p: Floats, owners: Ints, max_candidates: int, max_len: Unused
) -> tuple[Array, ...]:
    """Return the probabilities, ids and count of the likeliest tokens that add up to top_p.

    If `max_candidates` tokens do not reach a top_p below 1, the count is 0.
    """
    owners = owners[: len(probs)]
    tokens = np.argsort(-probs, axis=1, kind="stable")[:, :max_candidates]
    scores = np.take_along_axis(probs, tokens, axis=1)
    below_top_p = (scores.cumsum(axis=1) < top_p[owners, None]).sum(axis=1)
    counts = np.where(
        below_top_p < max_candidates,
        below_top_p + 1,
        np.where(top_p[owners] == 1, max_candidates, 0),
    )
    counts = np.where(owners >= 0, counts, 0)
    listed = (np.arange(max_candidates) <= below_top_p[:, None]) & (owners >= 0)[:, None]
    return np.where(listed, scores, 0), np.where(listed, tokens, 0), counts.astype(np.int32)


@stand_in_for("speculate_decoding/verify_draft_tokens.cu")
def verify_draft_tokens(
    emitted: LongRows, counts: Ints, drafts: LongRows, sampled: Longs | None,
    candidates: LongRows | None, scores: FloatRows | None, candidate_counts: Ints | None,
    top_p: Floats, stopped: Flags, prefill: Ints, lengths: Ints, ends: Longs, paused: Flags,
    starts: Ints, reasoning: Ints, max_tokens: Longs, generated: Longs,
    max_len: Unused, window: Unused, strategy: int, reject_all: bool, accept_all: bool,
) -> None:  # fmt: skip
    """Accept each row's drafts up to the first that the target rejects, then add the target's."""
    batch, end_tokens = len(lengths), ends.tolist()
    if strategy != _TOP_P_STRATEGY and sampled is not None:
        allowed = sampled[:, None].tolist()
    elif (
        strategy != _TOP_P_STRATEGY
        or candidates is None
        or scores is None
        or candidate_counts is None
    ):
        raise ValueError(f"strategy {strategy} lacks the tensors that it reads")
    else:
        allowed = [row[:n] for row, n in zip(candidates.tolist(), candidate_counts, strict=False)]
    # The kernel draws from a generator of its own, which no request's seed reaches.
    thresholds = (
        np.random.default_rng(np.abs(generated[:batch]).sum()).random(batch) * top_p[:batch]
    )
    emitted[:], counts[: check_block_limit(len(emitted))] = -1, 0
    for row in np.flatnonzero(~(stopped[:batch] | paused[:batch])).tolist():
        verifies = not (reject_all or prefill[row] or reasoning[row] == 1)
        offered = drafts[row, 1 : max(lengths[row], 1)].tolist() if verifies else []
        first = int(starts[row])
        if accept_all:
            accepted = [_END_SUBSTITUTE if token in end_tokens else token for token in offered]
        else:
            rejected = (
                index for index, token in enumerate(offered) if token not in allowed[first + index]
            )
            accepted = offered[: next(rejected, len(offered))]
        index = first + len(accepted)
        if strategy == _TOP_P_STRATEGY and candidates is not None and scores is not None:
            reached = scores[index, : len(allowed[index])].cumsum() >= thresholds[row]
            accepted.append(candidates[index, reached.argmax() if reached.any() else 0])
        else:
            accepted += allowed[index]
        accepted, _ = until_end(accepted, end_tokens, max_tokens[row] - generated[row])
        emitted[row, : len(accepted)], counts[row] = accepted, len(accepted)
