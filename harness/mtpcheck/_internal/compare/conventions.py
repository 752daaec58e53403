"""The correct inputs of each model family's MTP layer, and how to detect an engine that differs.

A checkpoint does not say exactly what its MTP layer's inputs are, and engines differ. The correct
choices are fixed here, with their sources; docs/compare.md has the details. An engine breaks a
convention if its drafter's logit margins match the reference much better when the reference makes
the opposite choice.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from mtpcheck._internal.compare.generation import Generation, Tokens
from mtpcheck._internal.results.model import Finding, Note

#: Margins that differ by less than this on average are equal, up to the rounding of float32.
EQUAL_MARGINS = 1e-4
#: The opposite choice must reduce the difference between the margins to this fraction.
CLEARLY_CLOSER = 0.5
_MAX_SAMPLES = 24


class MarginSample(NamedTuple):
    """The top-2 margin of an engine's draft that followed `tokens + drafts`."""

    tokens: Tokens
    drafts: Tokens
    margin: float


@dataclass(frozen=True)
class Convention:
    """One choice about an MTP layer's inputs, and the correct value for a model family."""

    #: The reference engine's argument.
    setting: str
    right: bool
    #: The first draft of a step that the choice changes.
    first_draft: int
    #: What an engine does if it makes the other choice.
    departure: str
    source: str
    #: Whether the model's authors have settled the choice. If not, differing is only a warning.
    established: bool

    def samples(
        self, prompts: Sequence[Tokens], generations: Sequence[Generation]
    ) -> list[MarginSample]:
        """Choose the drafts that show this choice best: those with the shortest context."""
        index = self.first_draft
        samples = [
            MarginSample(
                (*prompt, *generation.output.tokens[:start]),
                tuple(step.proposed[:index]),
                step.logit_margins[index],
            )
            for prompt, generation in zip(prompts, generations, strict=True)
            for start, step in generation.proposals().items()
            if index < min(len(step.logit_margins), len(step.proposed))
        ]
        return sorted(samples, key=lambda sample: len(sample.tokens))[:_MAX_SAMPLES]

    def finding(self, side: str, count: int, right_way: float, other_way: float) -> Finding:
        margins = (
            f"over {count} drafts, they differ from the reference's by {right_way:.2g} on average, "
            f"and by {other_way:.2g} with {self.setting}={not self.right}"
        )
        return Finding(
            "compare",
            "drafting-convention",
            "error" if self.established else "warning",
            f"The engine {self.departure}.\nThe output stays right; drafts and acceptance change.",
            subject=self.setting,
            notes=(Note("side", side), Note("source", self.source), Note("top-2 margins", margins)),
        )


def _keeps_first_embedding(source: str) -> Convention:
    """Training keeps this embedding, but the authors' code for GLM and ERNIE in vLLM zeroes it."""
    departure = "zeroes the drafter's embedding at position 0, which is that of a real token"
    return Convention("mask_first_embedding", False, 0, departure, source, established=False)


def _feeds_normed_state(source: str, established: bool) -> Convention:
    departure = "feeds later drafts the MTP layer's state from before its final norm, not after"
    return Convention("feed_normed_state", True, 1, departure, source, established)


_GLM = "GLM's makers train the layer in slime, as Megatron-LM's MultiTokenPredictionLayer"
_PANGU = "no code of openPangu's makers was found; this is how Megatron-LM trains such a layer"
_PANGU_CONVENTIONS = (_keeps_first_embedding(_PANGU), _feeds_normed_state(_PANGU, False))
#: Keyed by a config's first `architectures` entry. Conventions that affect the first draft are
#: listed first.
_CONVENTIONS = {
    "Glm4MoeForCausalLM": (_keeps_first_embedding(_GLM), _feeds_normed_state(_GLM, True)),
    "Ernie4_5_MoeForCausalLM": (
        _keeps_first_embedding("ERNIE's training code, ernie/modeling_moe.py"),
        _feeds_normed_state("ERNIE's makers serve it so, but train it the other way", False),
    ),
    "PanguProMoEV2ForCausalLM": _PANGU_CONVENTIONS,
    "PanguUltraMoEForCausalLM": _PANGU_CONVENTIONS,
}


def conventions_of(checkpoint: str | None) -> tuple[Convention, ...]:
    """Return a checkpoint's conventions, or none if its config is unreadable or unsupported.

    That error is left to the reference engine, which reports it when it loads the checkpoint.
    """
    if checkpoint is None:
        return ()
    try:
        config = json.loads(Path(checkpoint, "config.json").read_bytes())
        return _CONVENTIONS[config["architectures"][0]]
    except (OSError, ValueError, LookupError, TypeError):
        return ()


def mean_difference(
    samples: Sequence[MarginSample], margin_of: Callable[[Tokens, Tokens], float | None]
) -> float:
    """Measure how far an engine's margins are from the reference's."""
    return fmean(
        abs((margin_of(sample.tokens, sample.drafts) or 0.0) - sample.margin) for sample in samples
    )
