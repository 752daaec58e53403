"""Penalties, and the cuts that sampling parameters make."""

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
    stands_for,
)
from mtpcheck._internal.worker.engines.protocol import Array

_BANNED = -1e10
_SEEDS = 2**63 - 2
_SEED_STRIDE = 4


def _counts(tokens: Array, chosen: Array, vocabulary: int) -> Array:
    """How often each token is among the chosen ones of each row."""
    rows, columns = np.nonzero(chosen & (tokens >= 0))
    counts = np.zeros((len(tokens), vocabulary), np.float32)
    np.add.at(counts, (rows, tokens[rows, columns]), 1)
    return counts


def _penalised(logits: Array, seen: Array, counts: Array, *settings: Array) -> Array:
    repetition, frequency, presence, temperature = (values[:, None] for values in settings)
    scaled = np.where(seen, np.where(logits < 0, logits * repetition, logits / repetition), logits)
    result: Array = (scaled - counts * frequency - (counts > 0) * presence) / temperature
    return result


def _forbidden(words: Array, sizes: Array, vocabulary: int) -> Array:
    words = words[:, : max(sizes.max(initial=0), 0)]
    listed = (np.arange(words.shape[1]) < sizes[:, None]) & (words < vocabulary)
    return _counts(words, listed, vocabulary) > 0


@stands_for("token_penalty_multi_scores.cu")
def get_token_penalty_multi_scores(
    history: LongRows, logits: Values, repetition: Floats, frequency: Floats, presence: Floats,
    temperature: Floats, words: LongRows, word_counts: Longs, prompt_lengths: Longs, done: Longs,
    least: Longs, ends: Longs,
) -> Array:  # fmt: skip
    """The prompt counts for the repetition penalty, and the output for all three."""
    rows, vocabulary = logits.shape
    started = done[:rows, None] >= 0
    logits[np.ix_(started[:, 0] & (done < least)[:rows], ends)] = _BANNED
    in_output = np.arange(history.shape[1]) >= prompt_lengths[:rows, None]
    counts = _counts(history[:rows], in_output & started, vocabulary)
    seen = _counts(history[:rows], started, vocabulary) > 0
    settings = (values[:rows] for values in (repetition, frequency, presence, temperature))
    logits[:] = _penalised(logits, seen, counts, *settings)
    logits[_forbidden(words[:rows], word_counts[:rows], vocabulary)] = _BANNED
    return logits


@stands_for("speculate_decoding/speculate_get_token_penalty_multi_scores.cu")
def speculate_get_token_penalty_multi_scores(
    history: LongRows, prompt_lengths: Longs, logits: Values, repetition: Floats,
    frequency: Floats, presence: Floats, temperature: Floats, words: LongRows, word_counts: Longs,
    done: Longs, least: Longs, ends: Longs, lengths: Ints, owners: Ints, starts: Ints,
    max_len: Unused,
) -> None:  # fmt: skip
    """Only the output of earlier steps counts: neither the prompt nor this step's drafts."""
    batch, vocabulary = len(lengths), logits.shape[1]
    owners = owners[: len(logits)]
    tokens = np.flatnonzero((owners >= 0) & (owners < batch))
    rows = owners[tokens]
    early = (done[rows] >= 0) & (done[rows] + tokens - starts[rows] < least[rows])
    logits[np.ix_(tokens[early], ends)] = _BANNED
    place = np.arange(history.shape[1]) - prompt_lengths[:batch, None]
    unbroken = np.logical_and.accumulate((place < 0) | (history[:batch] >= 0), axis=1)
    chosen = (place >= 0) & (place < done[:batch, None]) & unbroken
    counts = _counts(history[:batch], chosen, vocabulary)[rows]
    settings = (values[rows] for values in (repetition, frequency, presence, temperature))
    adjusted = _penalised(logits[tokens], counts > 0, counts, *settings)
    adjusted[_forbidden(words[:batch], word_counts[:batch], vocabulary)[rows]] = _BANNED
    logits[tokens] = adjusted


@stands_for("speculate_decoding/build_sampling_params.cu")
def build_sampling_params(
    top_p: Floats, top_k: Longs, seeds: Longs, lengths: Ints, starts: Ints, size: int, advance: int
) -> tuple[Array, ...]:
    """Parameters for each token. Every row's seed moves on, whether the row ran or not."""
    batch = len(lengths)
    rows, places = spread(np.diff(starts[: batch + 1]))
    if len(rows) != size:
        raise IndexError(f"the rows have {len(rows)} tokens, not {size}")
    unsigned = seeds.view(np.uint64)  # so that a sum near the limit does not overflow
    own = (unsigned[rows] + (_SEED_STRIDE * places).astype(np.uint64)) % np.uint64(_SEEDS)
    unsigned[:batch] = (unsigned[:batch] + np.uint64(advance)) % np.uint64(_SEEDS)
    return top_p[rows, None], top_k[rows, None], own.astype(np.int64)[:, None]


@stands_for("sample_kernels/top_k_renorm_probs.cu", "sample_kernels/sampling.cuh")
def top_k_renorm_probs(probs: FloatRows, top_k: Longs) -> Array:
    count, vocabulary = probs.shape
    kept = np.where((top_k[:count] > 0) & (top_k[:count] < vocabulary), top_k[:count], vocabulary)
    floor = np.sort(probs)[np.arange(count), vocabulary - kept]
    cut = np.where(probs >= floor[:, None], probs, 0)
    result: Array = cut / cut.sum(axis=1, keepdims=True)
    return result


@stands_for("sample_kernels/min_p_sampling_from_probs.cu", "sample_kernels/sampling.cuh")
def min_p_sampling(probs: FloatRows, min_p: Floats) -> Array:
    return np.where(probs >= (probs.max(axis=1) * min_p[: len(probs)])[:, None], probs, 0)
