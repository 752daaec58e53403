"""What sampling parameters mean, in NumPy and float64, for many positions at once."""

from collections.abc import Sequence

import numpy as np

from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.protocol import Array

_TOO_CLOSE = 1e-4


def adjust(
    logits: Array, counts: Array, prompt: Sequence[int], params: Params, eos: Sequence[int] = ()
) -> Array:
    """Apply bias, minimum length and penalties. `counts` [positions, vocabulary] says how often
    each token is in the output before that position."""
    logits = logits.astype(np.float64)
    for bias in params.logit_bias:
        logits[:, bias.token] += bias.amount
    early = counts.sum(axis=1) < params.min_tokens
    for token in (*params.stop_token_ids, *eos):
        logits[early, token] = -np.inf
    seen = counts > 0
    seen[:, list(prompt)] = True
    scale = np.where(logits > 0, 1 / params.repetition_penalty, params.repetition_penalty)
    logits = np.where(seen, logits * scale, logits)
    result: Array = (
        logits - params.frequency_penalty * counts - params.presence_penalty * (counts > 0)
    )
    return result


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    result: Array = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return result


def probabilities(logits: Array, params: Params) -> tuple[Array, Array]:
    """The distribution at each position, and whether it is certain.

    It is not where a token lies so near a cut-off that rounding may keep or drop it.
    """
    probs = np.exp(log_softmax(logits / (params.temperature or 1)))
    order = np.argsort(-probs, axis=1)
    ranked = np.take_along_axis(probs, order, axis=1)
    top_k = 1 if params.temperature == 0 else params.top_k or ranked.shape[1]
    floor = params.min_p * ranked[:, :1]
    keep = (ranked >= floor) & (np.arange(ranked.shape[1]) < top_k)
    certain = (np.abs(ranked - floor) > _TOO_CLOSE * floor).all(axis=1) | (params.min_p == 0)
    certain &= ~_tied_at_edge(ranked, keep)  # top-p takes its share of whatever is kept here
    if params.top_p < 1:
        before = (np.cumsum(ranked * keep, axis=1) - ranked) / (ranked * keep).sum(1, keepdims=True)
        certain &= ~(keep & (np.abs(before - params.top_p) < _TOO_CLOSE)).any(axis=1)
        keep &= before < params.top_p
    certain &= ~_tied_at_edge(ranked, keep)
    np.put_along_axis(probs, order, ranked * keep, axis=1)
    return probs / probs.sum(axis=1, keepdims=True), certain


def _tied_at_edge(ranked: Array, keep: Array) -> Array:
    at_edge = keep[:, :-1] & ~keep[:, 1:]
    return np.asarray((at_edge & (ranked[:, 1:] > ranked[:, :-1] * (1 - _TOO_CLOSE))).any(axis=1))
