"""Which drafts are accepted."""

import numpy as np

from mtpcheck._internal.worker.engines.fastdeploy.operators.ragged import one_thread_each
from mtpcheck._internal.worker.engines.fastdeploy.operators.registry import (
    Flags,
    FloatRows,
    Floats,
    Ints,
    LongRows,
    Longs,
    Unused,
    Values,
    stands_for,
)
from mtpcheck._internal.worker.engines.protocol import Array

_BY_CANDIDATES = 0  # the strategy `topp`; the two others compare with the target's own token
_IN_PLACE_OF_AN_END = 5  # when every draft is accepted, for benchmarks


def until_end(tokens: list[int], ends: list[int], room: int) -> tuple[list[int], bool]:
    """The tokens up to the first end token. The last that there is room for becomes one."""
    for at, token in enumerate(tokens):
        if token in ends or at + 1 >= room:
            return [*tokens[:at], token if token in ends else ends[0]], True
    return tokens, False


@stands_for("speculate_decoding/top_p_candidates.cu")
def top_p_candidates(
    probs: Values, top_p: Floats, owners: Ints, most: int, max_len: Unused
) -> tuple[Array, ...]:
    """The likeliest tokens that make up top_p. If `most` tokens do not, their count is 0."""
    owners = owners[: len(probs)]
    tokens = np.argsort(-probs, axis=1, kind="stable")[:, :most]
    scores = np.take_along_axis(probs, tokens, axis=1)
    short = (scores.cumsum(axis=1) < top_p[owners, None]).sum(axis=1)
    counts = np.where(short < most, short + 1, most * (top_p[owners] == 1)) * (owners >= 0)
    listed = (np.arange(most) <= short[:, None]) & (owners >= 0)[:, None]
    return scores * listed, tokens * listed, counts.astype(np.int32)


@stands_for("speculate_decoding/verify_draft_tokens.cu")
def verify_draft_tokens(
    emitted: LongRows, counts: Ints, drafts: LongRows, sampled: Longs | None,
    candidates: LongRows | None, scores: FloatRows | None, candidate_counts: Ints | None,
    top_p: Floats, stopped: Flags, prefill: Ints, lengths: Ints, ends: Longs, paused: Flags,
    starts: Ints, reasoning: Ints, limits: Longs, done: Longs,
    max_len: Unused, window: Unused, strategy: int, reject_all: bool, accept_all: bool,
) -> None:  # fmt: skip
    """Drafts stand until one is not allowed at its place; the target then adds a token."""
    batch, end_tokens = len(lengths), ends.tolist()
    if strategy != _BY_CANDIDATES and sampled is not None:
        allowed = sampled[:, None].tolist()
    elif (
        strategy != _BY_CANDIDATES
        or candidates is None
        or scores is None
        or candidate_counts is None
    ):
        raise ValueError(f"strategy {strategy} lacks the tensors that it reads")
    else:
        allowed = [row[:n] for row, n in zip(candidates.tolist(), candidate_counts, strict=False)]
    # The kernel draws from a generator of its own, which no request's seed reaches.
    chances = np.random.default_rng(np.abs(done[:batch]).sum()).random(batch) * top_p[:batch]
    emitted[:], counts[: one_thread_each(len(emitted))] = -1, 0
    for row in np.flatnonzero(~(stopped[:batch] | paused[:batch])).tolist():
        checks = not (reject_all or prefill[row] or reasoning[row] == 1)
        offered, first = drafts[row, 1 : max(lengths[row] * checks, 1)].tolist(), int(starts[row])
        if accept_all:
            run = [_IN_PLACE_OF_AN_END if token in end_tokens else token for token in offered]
        else:
            wrong = (at for at, token in enumerate(offered) if token not in allowed[first + at])
            run = offered[: next(wrong, len(offered))]
        at = first + len(run)
        if strategy == _BY_CANDIDATES and candidates is not None and scores is not None:
            reached = scores[at, : len(allowed[at])].cumsum() >= chances[row]
            run.append(candidates[at, reached.argmax() if reached.any() else 0])
        else:
            run += allowed[at]
        run, _ = until_end(run, end_tokens, limits[row] - done[row])
        emitted[row, : len(run)], counts[row] = run, len(run)
