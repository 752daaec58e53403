"""Stand-ins for the operators that apply penalties, temperature, top_k and min_p."""

import numpy as np

from mtpcheck._internal.worker.engines.fastdeploy.operators.ragged import spread
from mtpcheck._internal.worker.engines.fastdeploy.operators.registry import (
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

_BANNED = -1e10
_SEED_LIMIT = 2**63 - 2
_SEED_STRIDE = 4


def _count_tokens(tokens: Array, mask: Array, vocabulary: int) -> Array:
    """Count how often each token occurs in each row, at the positions that `mask` selects."""
    rows, columns = np.nonzero(mask & (tokens >= 0))
    counts = np.zeros((len(tokens), vocabulary), np.float32)
    np.add.at(counts, (rows, tokens[rows, columns]), 1)
    return counts


def _apply_penalties(logits: Array, seen: Array, counts: Array, *settings: Array) -> Array:
    """Apply the repetition, frequency and presence penalties, and then the temperature."""
    repetition, frequency, presence, temperature = (values[:, None] for values in settings)
    scaled = np.where(seen, np.where(logits < 0, logits * repetition, logits / repetition), logits)
    result: Array = (scaled - counts * frequency - (counts > 0) * presence) / temperature
    return result


def _bad_words_mask(words: Array, sizes: Array, vocabulary: int) -> Array:
    """Return a mask over each row's vocabulary that is true for its bad words."""
    words = words[:, : max(sizes.max(initial=0), 0)]
    listed = (np.arange(words.shape[1]) < sizes[:, None]) & (words < vocabulary)
    return _count_tokens(words, listed, vocabulary) > 0


@stand_in_for("token_penalty_multi_scores.cu")
def get_token_penalty_multi_scores(
    history: LongRows, logits: Values, repetition: Floats, frequency: Floats, presence: Floats,
    temperature: Floats, words: LongRows, word_counts: Longs, prompt_lengths: Longs,
    generated: Longs, min_tokens: Longs, ends: Longs,
) -> Array:  # fmt: skip
    """Apply min_tokens, penalties, temperature and bad words to a step without drafts.

    The prompt counts only for the repetition penalty. The output counts for all three penalties.
    """
    rows, vocabulary = logits.shape
    started = generated[:rows, None] >= 0
    logits[np.ix_(started[:, 0] & (generated < min_tokens)[:rows], ends)] = _BANNED
    in_output = np.arange(history.shape[1]) >= prompt_lengths[:rows, None]
    counts = _count_tokens(history[:rows], in_output & started, vocabulary)
    seen = _count_tokens(history[:rows], started, vocabulary) > 0
    settings = (values[:rows] for values in (repetition, frequency, presence, temperature))
    logits[:] = _apply_penalties(logits, seen, counts, *settings)
    logits[_bad_words_mask(words[:rows], word_counts[:rows], vocabulary)] = _BANNED
    return logits


@stand_in_for("speculate_decoding/speculate_get_token_penalty_multi_scores.cu")
def speculate_get_token_penalty_multi_scores(
    history: LongRows, prompt_lengths: Longs, logits: Values, repetition: Floats,
    frequency: Floats, presence: Floats, temperature: Floats, words: LongRows, word_counts: Longs,
    generated: Longs, min_tokens: Longs, ends: Longs, lengths: Ints, owners: Ints, starts: Ints,
    max_len: Unused,
) -> None:  # fmt: skip
    """Apply min_tokens, penalties, temperature and bad words to a step with drafts.

    Only the output of earlier steps counts for the penalties. The prompt and this step's drafts do
    not.
    """
    batch, vocabulary = len(lengths), logits.shape[1]
    owners = owners[: len(logits)]
    tokens = np.flatnonzero((owners >= 0) & (owners < batch))
    rows = owners[tokens]
    early = (generated[rows] >= 0) & (generated[rows] + tokens - starts[rows] < min_tokens[rows])
    logits[np.ix_(tokens[early], ends)] = _BANNED
    place = np.arange(history.shape[1]) - prompt_lengths[:batch, None]
    unbroken = np.logical_and.accumulate((place < 0) | (history[:batch] >= 0), axis=1)
    chosen = (place >= 0) & (place < generated[:batch, None]) & unbroken
    counts = _count_tokens(history[:batch], chosen, vocabulary)[rows]
    settings = (values[rows] for values in (repetition, frequency, presence, temperature))
    adjusted = _apply_penalties(logits[tokens], counts > 0, counts, *settings)
    adjusted[_bad_words_mask(words[:batch], word_counts[:batch], vocabulary)[rows]] = _BANNED
    logits[tokens] = adjusted


@stand_in_for("speculate_decoding/build_sampling_params.cu")
def build_sampling_params(
    top_p: Floats, top_k: Longs, seeds: Longs, lengths: Ints, starts: Ints, size: int, advance: int
) -> tuple[Array, ...]:
    """Repeat each row's top_p and top_k for its tokens, and give each token its own seed.

    Every row's seed then advances, whether or not the row ran.
    """
    batch = len(lengths)
    rows, places = spread(np.diff(starts[: batch + 1]))
    if len(rows) != size:
        raise IndexError(f"the rows have {len(rows)} tokens, not {size}")
    unsigned = seeds.view(np.uint64)  # so that a sum near the limit does not overflow
    token_seeds = (unsigned[rows] + (_SEED_STRIDE * places).astype(np.uint64)) % np.uint64(
        _SEED_LIMIT
    )
    unsigned[:batch] = (unsigned[:batch] + np.uint64(advance)) % np.uint64(_SEED_LIMIT)
    return top_p[rows, None], top_k[rows, None], token_seeds.astype(np.int64)[:, None]


@stand_in_for("sample_kernels/top_k_renorm_probs.cu", "sample_kernels/sampling.cuh")
def top_k_renorm_probs(probs: FloatRows, top_k: Longs) -> Array:
    """Keep each row's top_k probabilities and any that tie with them, and renormalise."""
    count, vocabulary = probs.shape
    kept = np.where((top_k[:count] > 0) & (top_k[:count] < vocabulary), top_k[:count], vocabulary)
    floor = np.sort(probs)[np.arange(count), vocabulary - kept]
    cut = np.where(probs >= floor[:, None], probs, 0)
    result: Array = cut / cut.sum(axis=1, keepdims=True)
    return result


@stand_in_for("sample_kernels/min_p_sampling_from_probs.cu", "sample_kernels/sampling.cuh")
def min_p_sampling(probs: FloatRows, min_p: Floats) -> Array:
    """Zero the probabilities below min_p times the row's largest, without renormalising."""
    return np.where(probs >= (probs.max(axis=1) * min_p[: len(probs)])[:, None], probs, 0)
