"""Tests an engine's sampled tokens against the logprobs that came with them.

The greedy comparison shows that the two engines have equal logprobs. So if each engine samples
from its own logprobs, both sample from the same distribution. A token is counted by its rank and
not by its id, so that all positions share the same few bins.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mtpcheck._internal.compare.generation import TOP_LOGPROBS, Generation
from mtpcheck._internal.results.bias_evidence import smallest_bias, strongest_evidence, threshold
from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.results.top_logprobs import have_whole_tops

#: The false alarm rate for each engine. Over both, it is at most 1 in 1,000 comparisons.
_ALPHA = 5e-4
#: Leaving out this share of the tokens can cause no bias that the test would see.
_MAX_SHARE_LEFT_OUT = 0.005
#: Ends the subject of a finding about the logprobs of sampled outputs.
_BROKEN_SUFFIX = " sampled"


@dataclass(frozen=True)
class SamplingOutcome:
    """A note on how strong the test was, and a finding if the samples are biased."""

    note: Note
    finding: Finding | None = None


def judge_samples(
    name: str, generations: Sequence[Generation], lossy: str | None
) -> SamplingOutcome:
    """Test samples that were drawn at temperature 1.

    `lossy` is the reason why the engine is not meant to be exact, if there is one. A bias is then
    only a warning.
    """
    if broken := sum(map(_has_broken_logprobs, generations)):
        message = (
            f"The 'logprobs' of {name} are missing, NaN or for other tokens "
            f"in {broken} of {len(generations)} sampled outputs."
        )
        note = Note("sampled", f"{name}: not tested, as its logprobs are broken")
        return SamplingOutcome(
            note,
            Finding("compare", "other-logprob", "error", message, subject=name + _BROKEN_SUFFIX),
        )
    entries = [entry for generation in generations for entry in generation.output.logprobs]
    if sum(not have_whole_tops(entry) for entry in entries) > _MAX_SHARE_LEFT_OUT * len(entries):
        text = f"{name}: not tested, as its top logprobs are keyed by texts that tokens share"
        return SamplingOutcome(Note("sampled", text))
    rows, ranks, is_later = [], [], []
    for generation in generations:
        for position, entry in enumerate(generation.output.logprobs):
            top = np.exp(entry.top_logprobs[:TOP_LOGPROBS])
            if len(top) == TOP_LOGPROBS and np.isfinite(top).all() and have_whole_tops(entry):
                rows.append([*top, max(1 - top.sum(), 0.0)])
                ranks.append([*entry.top_tokens[:TOP_LOGPROBS], entry.token].index(entry.token))
                is_later.append(position > 0)
    if not rows:
        text = f"{name}: not tested, as it gave no {TOP_LOGPROBS} top logprobs"
        return SamplingOutcome(Note("sampled", text))
    probs = np.array(rows) / np.sum(rows, axis=1, keepdims=True)
    # The later tokens are also tested alone, because an output's first token is never a draft.
    groups = np.stack([np.ones(len(rows), dtype=bool), np.array(is_later)], axis=1)
    evidence = strongest_evidence(probs, np.array(ranks), groups)
    detectable = smallest_bias(len(rows), evidence.tests, _ALPHA)
    text = f"{name}: {len(rows):,} tokens; a bias of {detectable:.2f} shows 95% of the time"
    note = Note("sampled", f"{text}; false alarms at most 1 in {round(0.5 / _ALPHA):,} comparisons")
    if evidence.log_ratio < threshold(evidence.tests, _ALPHA):
        return SamplingOutcome(note)
    bins = ", ".join(
        str(rank + 1) if rank < TOP_LOGPROBS else f"above {TOP_LOGPROBS}"
        for rank in evidence.tokens
    )
    bias = evidence.observed - evidence.expected
    message = (
        f"The sampled 'token_ids' of {name} do not follow its logprobs: too many have the rank "
        f"{bins}. The total variation is about {bias:.2f} or more."
    )
    notes = [
        Note("expected", f"{evidence.expected:.3f}"),
        Note("got", f"{evidence.observed:.3f} of {evidence.draws:,} draws"),
    ]
    if lossy:
        notes.append(Note("by design", lossy))
        finding = Finding("compare", "lossy", "warning", message, subject=name, notes=tuple(notes))
    else:
        finding = Finding("compare", "biased", "error", message, subject=name, notes=tuple(notes))
    return SamplingOutcome(note, finding)


def is_about_samples(finding: Finding) -> bool:
    """Say whether a finding comes from `judge_samples`, and so needs samples to show again."""
    return finding.rule in ("biased", "lossy") or finding.subject.endswith(_BROKEN_SUFFIX)


def _has_broken_logprobs(generation: Generation) -> bool:
    """Say whether the output's logprobs would hide its tokens from the test."""
    output = generation.output
    if not generation.logprobs_requested:
        return False
    return [entry.token for entry in output.logprobs] != output.tokens or not all(
        entry.top_logprobs and (np.array([entry.logprob, *entry.top_logprobs]) < np.inf).all()
        for entry in output.logprobs
    )
