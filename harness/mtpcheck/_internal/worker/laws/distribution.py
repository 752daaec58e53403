"""A reference implementation of the sampling parameters, in float64, for many positions at once."""

from collections.abc import Sequence

import numpy as np

from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.protocol import Array

#: A probability this close to a cut-off may fall on either side of it in the engine.
_ROUNDING_MARGIN = 1e-4


def adjust_logits(
    logits: Array, counts: Array, prompt: Sequence[int], params: Params, eos: Sequence[int] = ()
) -> Array:
    """Apply the logit bias, `min_tokens` and the penalties to the logits.

    `counts` has the shape [positions, vocabulary], and says how often each token occurs in the
    output before each position.
    """
    logits = logits.astype(np.float64)
    for bias in params.logit_bias:
        logits[:, bias.token] += bias.amount
    below_min_tokens = counts.sum(axis=1) < params.min_tokens
    for token in (*params.stop_token_ids, *eos):
        logits[below_min_tokens, token] = -np.inf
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
    """Apply temperature, top-k, min-p and top-p, and return the distribution at each position.

    The second array says whether each distribution is certain. It is uncertain if a token lies so
    near a cut-off that rounding may keep or drop the token.
    """
    probs = np.exp(log_softmax(logits / (params.temperature or 1)))
    order = np.argsort(-probs, axis=1)
    ranked = np.take_along_axis(probs, order, axis=1)
    top_k = params.top_k if params.top_k > 0 else ranked.shape[1]  # 0 and -1 keep every token.
    if params.temperature == 0:
        top_k = 1
    floor = params.min_p * ranked[:, :1]
    keep = (ranked >= floor) & (np.arange(ranked.shape[1]) < top_k)
    certain = (np.abs(ranked - floor) > _ROUNDING_MARGIN * floor).all(axis=1) | (params.min_p == 0)
    # Top-p renormalises over the tokens kept so far, so a tie here also makes its result uncertain.
    certain &= ~_tied_at_cutoff(ranked, keep)
    if params.top_p < 1:
        mass_before = (np.cumsum(ranked * keep, axis=1) - ranked) / (ranked * keep).sum(
            1, keepdims=True
        )
        certain &= ~(keep & (np.abs(mass_before - params.top_p) < _ROUNDING_MARGIN)).any(axis=1)
        keep &= mass_before < params.top_p
    certain &= ~_tied_at_cutoff(ranked, keep)
    np.put_along_axis(probs, order, ranked * keep, axis=1)
    return probs / probs.sum(axis=1, keepdims=True), certain


def _tied_at_cutoff(ranked: Array, keep: Array) -> Array:
    """Say for each position whether the last kept token ties with the first dropped token."""
    at_cutoff = keep[:, :-1] & ~keep[:, 1:]
    return np.asarray(
        (at_cutoff & (ranked[:, 1:] > ranked[:, :-1] * (1 - _ROUNDING_MARGIN))).any(axis=1)
    )
