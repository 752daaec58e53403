"""From differences to findings: a near tie, a doubt or a bug."""

from dataclasses import dataclass, field

from mtpcheck._internal.compare.divergence import FIELDS, Difference
from mtpcheck._internal.compare.greedy import Tally
from mtpcheck._internal.compare.noise import Noise
from mtpcheck._internal.compare.side import Answer
from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.results.pictures import Divergence, Picture, Stream, finite
from mtpcheck._internal.results.values import show

# In 16 bits, rounding now and then sends a token to another expert, which moves its logprobs far
# more than rounding does. So there the share of differences decides, and not the largest.
_RARE = 0.005
_SYSTEMATIC = 0.2
_PAST_CEILING, _LEAST_PAST_CEILING = 0.002, 3
#: No noise explains these, once they are larger than rounding.
_BEYOND_DOUBT = ("not-the-best", "other-length", "other-acceptance")
#: One bug shows as several of these, so only the gravest is reported.
_CAUSES = ("not-the-best", "other-length", "other-token", "other-logprob")
_WHAT = {
    "other-token": "differ by more than a near tie",
    "not-the-best": "have a greedy token that is not the best by the same engine's logprobs",
    "other-length": "do not have the length that was asked for",
    "other-logprob": "differ by more than noise",
    "other-draft": "differ by more than a near tie. The output stays right; acceptance changes",
    "other-acceptance": "differ for the same drafts and the same tokens",
}


@dataclass
class Judged:
    findings: list[Finding] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)


def judge(tally: Tally, noise: Noise, names: tuple[str, str]) -> Judged:
    judged, bugs = Judged(), {}
    for rule, name in FIELDS.items():
        some = [d for d in tally.differences if d.rule == rule]
        total = tally.drafts if rule == "other-draft" else tally.positions
        # A logprob that is missing is as wrong as can be, but a margin that is missing is not.
        unknown = [d for d in some if d.size is None]
        odd = [d for d in some if d.size is not None and not d.size <= noise.usual]
        gross = [d for d in odd if not (d.size or 0) <= noise.ceiling]
        if odd and (noise.exact or rule in _BEYOND_DOUBT or len(odd) > _SYSTEMATIC * total):
            bugs[rule] = odd, total
        elif len(gross) >= max(_LEAST_PAST_CEILING, _PAST_CEILING * total):
            bugs[rule] = gross, total
        elif noise.exact and len(unknown) >= max(_LEAST_PAST_CEILING, 2 * _RARE * total):
            bugs[rule] = unknown, total
        elif gross or len(odd) + len(unknown) > _RARE * total:
            judged.doubts.append(
                f"'{name}' differ at {len(odd) + len(unknown)} of {total} places, "
                "by more than the usual noise but too little or too seldom to be sure"
            )
        elif odd or unknown:
            text = f"'{name}' at {len(odd) + len(unknown)} of {total} places, as 16 bits explain"
            judged.notes.append(Note("outliers", text))
    cause = next((rule for rule in _CAUSES if rule in bugs), None)
    for rule in [cause] if cause else list(bugs)[:1]:
        judged.findings.append(_finding(*bugs.pop(rule), noise, names))
    if bugs:
        judged.doubts.append(f"{', '.join(bugs)} may be the same bug or another")
    return judged


def _finding(some: list[Difference], total: int, noise: Noise, names: tuple[str, str]) -> Finding:
    """The difference that needs the fewest tokens stands for all of its kind."""
    one = min(some, key=lambda d: len(d.pair.prompt) + d.at)
    pair, name = one.pair, FIELDS[one.rule]
    message = (
        f"The engines' '{name}' {_WHAT[one.rule]}.\n"
        f"It shows at {len(some)} of {total} places, such as output {one.at} "
        f"of the prompt {show(list(pair.prompt))}."
    )
    notes = [Note(side, show(value)) for side, value in zip(names, one.values, strict=True)]
    if (margin := finite(one.size)) is not None:
        notes.append(Note("margin", f"{margin:.4g}, where noise explains {noise.usual:.2g}"))
    prefix = tuple(pair.first.output.tokens[: pair.offset])
    streams = _stream(names[1], pair.second, prefix), _stream(names[0], pair.first, ())
    drawn = Divergence(
        pair.prompt, *streams, name, one.at, margin, tolerance=noise.usual, round=one.round
    )
    return Finding(
        "compare",
        one.rule,
        "error",
        message,
        subject=name,
        notes=tuple(notes),
        picture=Picture(divergence=drawn),
    )


def _stream(name: str, answer: Answer, prefix: tuple[int, ...]) -> Stream:
    logprobs = [None] * len(prefix) + [finite(entry.logprob) for entry in answer.output.logprobs]
    tokens = (*prefix, *answer.output.tokens)
    return Stream(name, tokens, tuple(logprobs), answer.rounds(len(prefix)))
