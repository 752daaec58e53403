"""Decides whether the differences between two engines are noise, a bug, or too unclear to tell.

In float32, any difference beyond the noise is a bug. In 16 bits, rounding now and then routes a
token to another expert, which moves its logprobs far more than the rounding itself. There the
verdict depends on the share of positions that differ, and not on the largest difference.
"""

from dataclasses import dataclass, field

from mtpcheck._internal.compare.divergence import FIELD_OF_RULE, Difference, OutputDiff
from mtpcheck._internal.compare.generation import Generation
from mtpcheck._internal.compare.noise import Noise
from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.results.pictures import Divergence, LogprobEntry, Picture, Stream, finite
from mtpcheck._internal.results.values import show
from mtpcheck._internal.scenarios.precision import (
    SYSTEMATIC_SHARE,
    single_pass_limit,
    usual_noise_limit,
)

#: Up to this share of outliers is normal in 16 bits.
_NORMAL_SHARE = 0.005
#: Differences above the dtype's ceiling are a bug once they reach both this share and this count.
_SHARE_ABOVE_CEILING = 0.002
_MIN_COUNT = 3
#: A single difference of these kinds is a bug in any dtype, once it is larger than rounding.
_NEVER_NOISE = ("not-the-best", "other-length", "other-acceptance")
#: One bug shows under several of these rules, so only the first that applies is reported.
_RULES_BY_GRAVITY = ("not-the-best", "other-length", "other-token", "other-logprob")
_DESCRIPTIONS = {
    "other-token": "differ by more than a near tie",
    "not-the-best": "have a greedy token that is not the best by the same engine's logprobs",
    "other-length": "do not have the length that was asked for",
    "other-logprob": "differ by more than noise",
    "other-draft": "differ by more than a near tie. The output stays right; acceptance changes",
    "other-acceptance": "differ for the same drafts and the same tokens",
}


@dataclass
class Assessment:
    """The findings that the differences lead to, and any doubts, which prevent a pass."""

    findings: list[Finding] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)


def assess(diff: OutputDiff, noise: Noise, names: tuple[str, str]) -> Assessment:
    """Compare each rule's differences with the noise. At most one rule becomes a finding."""
    assessment, bugs = Assessment(), {}
    for rule, field_name in FIELD_OF_RULE.items():
        differences = [d for d in diff.differences if d.rule == rule]
        total = diff.drafts if rule == "other-draft" else diff.positions
        # A missing logprob has an infinite size, but a missing margin leaves the size unknown.
        # The comparisons are negated so that a size of NaN counts as too large.
        unsized = [d for d in differences if d.size is None]
        limit = _limit(rule, noise)
        outliers = [d for d in differences if d.size is not None and not d.size <= limit]
        above_ceiling = [d for d in outliers if not (d.size or 0) <= noise.ceiling]
        suspect_count = len(outliers) + len(unsized)
        is_systematic = len(outliers) > SYSTEMATIC_SHARE * total
        if outliers and (noise.exact or rule in _NEVER_NOISE or is_systematic):
            bugs[rule] = outliers, total
        elif len(above_ceiling) >= max(_MIN_COUNT, _SHARE_ABOVE_CEILING * total):
            bugs[rule] = above_ceiling, total
        elif noise.exact and len(unsized) >= max(_MIN_COUNT, 2 * _NORMAL_SHARE * total):
            bugs[rule] = unsized, total
        elif above_ceiling or suspect_count > _NORMAL_SHARE * total:
            assessment.doubts.append(
                f"'{field_name}' differ at {suspect_count} of {total} places, "
                "by more than the usual noise but too little or too seldom to be sure"
            )
        elif suspect_count:
            text = f"'{field_name}' at {suspect_count} of {total} places, as 16 bits explain"
            assessment.notes.append(Note("outliers", text))
    if bugs:
        gravest = next(rule for rule in (*_RULES_BY_GRAVITY, *bugs) if rule in bugs)
        assessment.findings.append(_finding(*bugs.pop(gravest), noise, names))
    if bugs:
        assessment.doubts.append(f"{', '.join(bugs)} may be the same bug or another")
    if noise.is_excessive and not assessment.findings:
        assessment.doubts.append(
            f"an engine's logprobs move by {noise.measured:.2g} when it computes them again, "
            f"and its precision explains {usual_noise_limit(noise.ceiling):.2g}"
        )
    return assessment


def _limit(rule: str, noise: Noise) -> float:
    """Return the size up to which a difference of this rule is rounding."""
    return single_pass_limit(noise.ceiling) if rule == "not-the-best" else noise.rounding


def _finding(
    differences: list[Difference], total: int, noise: Noise, names: tuple[str, str]
) -> Finding:
    """Report differences of one rule. The one that needs the fewest tokens is the example."""
    example = min(differences, key=lambda d: len(d.pair.prompt) + d.position)
    pair, field_name = example.pair, FIELD_OF_RULE[example.rule]
    message = (
        f"The engines' '{field_name}' {_DESCRIPTIONS[example.rule]}.\n"
        f"It shows at {len(differences)} of {total} places, such as output {example.position} "
        f"of the prompt {show(list(pair.prompt))}."
    )
    notes = [Note(name, show(value)) for name, value in zip(names, example.values, strict=True)]
    limit = _limit(example.rule, noise)
    if (margin := finite(example.size)) is not None:
        notes.append(Note("margin", f"{margin:.4g}, where noise explains {limit:.2g}"))
    first_name, second_name = names
    prefix = tuple(pair.first.output.tokens[: pair.offset])
    divergence = Divergence(
        pair.prompt,
        _stream(second_name, pair.second, example.position, prefix),
        _stream(first_name, pair.first, example.position, prefix=()),
        field_name,
        example.position,
        margin,
        tolerance=limit,
        round=example.round,
    )
    return Finding(
        "compare",
        example.rule,
        "error",
        message,
        subject=field_name,
        notes=tuple(notes),
        picture=Picture(divergence=divergence),
    )


def _stream(name: str, generation: Generation, position: int, prefix: tuple[int, ...]) -> Stream:
    """Build the picture of one engine's output. `prefix` has the tokens given at a restart."""
    output = generation.output
    logprobs = [None] * len(prefix) + [finite(entry.logprob) for entry in output.logprobs]
    rounds = generation.rounds(len(prefix))
    entry = LogprobEntry.at(position - len(prefix), output.logprobs)
    return Stream(name, (*prefix, *output.tokens), tuple(logprobs), rounds, entry)
