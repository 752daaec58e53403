"""Splits code into words, and lists the words that go with a failure.

These are the ordinary words of speculative decoding, and no engine's names. They only decide
between functions that the other evidence leaves level.
"""

import re
from collections.abc import Iterable
from functools import cache

from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.search.witnesses import key_of

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ENDING = re.compile(r"(?<=\w{3})(ation|ance|ion|ing|ies|ied|ier|ify|er|ed|es|s|e|y)$")
#: A name such as `top_k`, whose last letter would otherwise be lost.
_SHORT_NAME = re.compile(r"[a-z]+_[a-z](?![a-z])")
_SHORTEST_WORD = 3
#: Words that so much code has that they tell nothing.
_COMMON = "token ids num with the max min mixed batch"

_WORDS_OF_A_RULE = {
    "wrong-token": "accept reject verify computed",
    "wrong-draft": "draft propose",
    "wrong-acceptance": "accept reject verify",
    "wrong-count": "accept draft count",
    "wrong-end": "finish stop length",
    "wrong-logprob": "logprob",
    "shared-slot": "slot block allocate",
    "leaked-blocks": "block free",
    "stalled": "schedule",
    "biased": "accept reject residual sample probs",
    "impossible-token": "sample probs mask",
    "malformed-round": "accept sample",
}
_WORDS_OF_A_FEATURE = {
    "async_scheduling": "async overlap",
    "block": "allocate",
    "chunk": "prefill",
    "graph_padding": "pad",
    "mtp_layers": "depth",
    "preemption": "resume",
    "prefix_cache": "hash",
    "reorder": "swap",
    "seed": "generator random",
    "stop": "finish",
    "temperature": "seed",
}


@cache
def words_in(text: str) -> frozenset[str]:
    """Split names at underscores and capitals, and cut off the words' endings."""
    words = (word.lower() for word in _WORD.findall(text) if len(word) >= _SHORTEST_WORD)
    return frozenset([*(_ENDING.sub("", word) for word in words), *_SHORT_NAME.findall(text)])


def words_of_the_symptom(finding: Finding) -> frozenset[str]:
    text = f"{key_of(finding).subject} {_WORDS_OF_A_RULE.get(finding.rule, '')}"
    if finding.rule == "wrong-token" and not _follows_a_verification(finding):
        text = "sample"
    return words_in(text) - words_in(_COMMON)


def words_of_features(features: Iterable[str]) -> frozenset[str]:
    text = " ".join(f"{feature} {_WORDS_OF_A_FEATURE.get(feature, '')}" for feature in features)
    return words_in(text) - words_in(_COMMON)


def _follows_a_verification(finding: Finding) -> bool:
    if not (trace := finding.trace) or trace.wrong_step is None:
        return True
    steps = trace.steps[: trace.wrong_step + 1]
    return any(own.verified for step in steps for own in step.requests)
