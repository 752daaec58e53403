"""Tests sampled tokens against the logprobs that came with them.

The greedy comparison holds the two engines' logprobs equal. So if each samples from its own, both
sample from the same. A token counts by its rank, which gives every position the same few cells.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mtpcheck._internal.compare.side import TOP, Answer
from mtpcheck._internal.results.bias_evidence import smallest_bias, strongest_evidence, threshold
from mtpcheck._internal.results.model import Finding, Note

#: For each side. Over both, that is one false alarm in 1,000 comparisons at most.
_ALPHA = 5e-4


@dataclass(frozen=True)
class Sampled:
    note: Note
    finding: Finding | None = None


def judge_samples(side: str, answers: Sequence[Answer], lossy: str | None) -> Sampled:
    """The samples are at temperature 1. `lossy` says why this engine is not meant to be exact."""
    rows, ranks, later = [], [], []
    for answer in answers:
        for at, entry in enumerate(answer.output.logprobs):
            top = np.exp(entry.top_logprobs[:TOP])
            if len(top) == TOP and np.isfinite(top).all():
                rows.append([*top, max(1 - top.sum(), 0.0)])
                ranks.append([*entry.top_tokens[:TOP], entry.token].index(entry.token))
                later.append(at > 0)
    if not rows:
        return Sampled(Note("sampled", f"{side}: not tested, as it gave no {TOP} top logprobs"))
    probs = np.array(rows) / np.sum(rows, axis=1, keepdims=True)
    groups = np.stack([np.ones(len(rows), dtype=bool), np.array(later)], axis=1)
    evidence = strongest_evidence(probs, np.array(ranks), groups)
    seen = smallest_bias(len(rows), evidence.tests, _ALPHA)
    text = f"{side}: {len(rows):,} tokens; a bias of {seen:.2f} shows 95% of the time"
    note = Note("sampled", f"{text}; false alarms at most 1 in {round(0.5 / _ALPHA):,} comparisons")
    if evidence.log_ratio < threshold(evidence.tests, _ALPHA):
        return Sampled(note)
    cells = ", ".join(str(r + 1) if r < TOP else f"above {TOP}" for r in evidence.tokens)
    size = evidence.observed - evidence.expected
    message = (
        f"The sampled 'token_ids' of {side} do not follow its logprobs: too many have the rank "
        f"{cells}. The total variation is about {size:.2f} or more."
    )
    notes = [
        Note("expected", f"{evidence.expected:.3f}"),
        Note("got", f"{evidence.observed:.3f} of {evidence.draws:,} draws"),
    ]
    if lossy:
        notes.append(Note("by design", lossy))
        finding = Finding("compare", "lossy", "warning", message, subject=side, notes=tuple(notes))
    else:
        finding = Finding("compare", "biased", "error", message, subject=side, notes=tuple(notes))
    return Sampled(note, finding)
