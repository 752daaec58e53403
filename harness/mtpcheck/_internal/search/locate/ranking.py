"""Weighs the clues to a finding, and lists the likeliest functions, each with its likeliest line.

Each clue adds to a function's score. A score is roughly the logarithm of the odds that the function
has the fault, so a clue that points to few functions counts more than one that points to many.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from mtpcheck._internal.results.evidence import Definition
from mtpcheck._internal.results.kernel_faults import names_its_cause
from mtpcheck._internal.results.model import Suspect
from mtpcheck._internal.search.locate.clues import Clues
from mtpcheck._internal.search.locate.source import EngineSource
from mtpcheck._internal.search.locate.words import (
    words_in,
    words_of_features,
    words_of_the_symptom,
)

_MOST_SUSPECTS = 5
_MOST_REASONS = 3
#: Almost any code can cause these, so their words say little.
_VAGUE_RULES = ("wrong-token", "wrong-draft", "biased", "impossible-token")
#: The weights of the clues that name a function.
_REVERTED = 100.0
_STOPPED_THERE = 50.0
_CHANGED = 25.0
_CHANGED_ELSEWHERE = 18.0
_CALLER = 10.0
_LAST_WRITE = 6.0
_CALLS_THE_WRITER = 5.0
_NAMED_BY_THE_LAW = 4.0
#: The weights of the clues that hold for many functions, to some degree.
_CONTRAST = 1.0
_MORE_OFTEN = 0.4
_RECENT = 0.4
_SYMPTOM = 1.3
_VAGUE_SYMPTOM = 0.5
_FEATURE = 0.9
_COMPUTATION = 0.8
_IN_THE_NAME = 0.7
#: How much a line counts, beside one that computes, if it only indexes or branches, or neither.
_CHOOSING = 0.6
_PLAIN = 0.4
_COMPUTES = re.compile(r"\s(?:[-+*/%&|<>]|//|[-+<>=!]=)\s")
_NAME = re.compile(r"\w+")
_CHOOSES = re.compile(r"\w\[|\b(?:if|while)\b")


@dataclass
class _Candidate:
    score: float = 0.0
    lines: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    reasons: list[tuple[float, str]] = field(default_factory=list)


def rank_suspects(clues: Clues, source: EngineSource) -> tuple[Suspect, ...]:
    return _Ranking(clues, source).suspects()


def rank_functions(clues: Clues, source: EngineSource) -> list[Definition]:
    return _Ranking(clues, source).functions()


class _Ranking:
    def __init__(self, clues: Clues, source: EngineSource) -> None:
        self._clues, self._source = clues, source
        self._candidates: defaultdict[Definition, _Candidate] = defaultdict(_Candidate)
        self._ran = source.by_function(clues.evidence.lines)
        self._weigh_location()
        self._weigh_change()
        self._weigh_writes()
        #: The functions that a clue names, and does not merely fit.
        self._named = set(self._candidates)
        self._weigh_contrasts()
        self._weigh_words()
        self._weigh_computation()

    def functions(self) -> list[Definition]:
        return sorted(self._candidates, key=lambda f: (-self._candidates[f].score, f.path, f.name))

    def suspects(self) -> tuple[Suspect, ...]:
        suspects = []
        for function in self.functions():
            candidate = self._candidates[function]
            # Once a reversion has settled it, mere resemblance would only mislead.
            if not candidate.reasons or (self._clues.culprits and function not in self._named):
                continue
            line = max(sorted(candidate.lines), key=candidate.lines.__getitem__)
            reasons = [text for _, text in sorted(candidate.reasons, key=lambda pair: -pair[0])]
            why = " ".join(reasons[:_MOST_REASONS])
            excerpt = self._source.excerpt(function.path, line)
            suspects.append(Suspect(function.path, line, function.name, why, excerpt))
            if len(suspects) == _MOST_SUSPECTS:
                break
        return tuple(suspects)

    def _add(
        self, function: Definition, lines: Iterable[int], weight: float, why: str = ""
    ) -> None:
        candidate = self._candidates[function]
        candidate.score += weight
        for line in lines:
            candidate.lines[line] += weight
        if why:
            candidate.reasons.append((weight, why))

    def _add_line(self, path: str, line: int, weight: float, why: str) -> None:
        self._add(self._source.function_at(path, line), [line], weight, why)

    def _weigh_location(self) -> None:
        finding, source = self._clues.finding, self._source
        seen = set()
        if finding.path and finding.line:
            seen.add(function := source.function_at(finding.path, finding.line))
            if names_its_cause(finding):
                self._add(function, [finding.line], _STOPPED_THERE, "This is the line that fails.")
            elif source.code(finding.path, finding.line).startswith(("def ", "@")):
                why = "It performs the operation that went wrong."
                self._add(function, [], _NAMED_BY_THE_LAW, why)
                self._candidates[function].lines.setdefault(finding.line, 0)
            else:
                self._add(function, [finding.line], _STOPPED_THERE, "The law saw this line do it.")
        for path, line in self._clues.stack:
            if (function := source.function_at(path, line)) not in seen:
                why = "It calls the failing code, and may have passed it a wrong value."
                self._add(function, [line], _CALLER + _CALLER / (1 + len(seen)), why)
                seen.add(function)

    def _weigh_change(self) -> None:
        clues = self._clues
        for function, lines in clues.changed.items():
            ran = lines & self._ran.get(function, set())
            if function in clues.culprits:
                why = f"The scenario passes if it is reverted to {clues.revision}."
                self._add(function, ran or lines, _REVERTED, why)
            elif function not in clues.cleared:
                why = f"It has changed since {clues.revision}"
                if function in self._ran:
                    self._add(function, ran or lines, _CHANGED, f"{why}, and the scenario runs it.")
                else:
                    self._add(function, lines, _CHANGED_ELSEWHERE, f"{why}.")

    def _weigh_contrasts(self) -> None:
        """Twins often lack the same code, so each further one says less of a function."""
        evidence = self._clues.evidence
        contrasts = [(evidence.recent, _RECENT, "Part of it first ran just before the failure.")]
        for label, lines in evidence.only_failing.items():
            why = f"Part of it does not run {label}, where the scenario passes."
            contrasts.append((lines, _CONTRAST, why))
        for label, first_lines in evidence.more_often.items():
            lines = {path: [] for path in first_lines}
            for function in self._source.by_function(first_lines):
                lines[function.path] += self._ran.get(function, ())
            why = f"It runs less often {label}, where the scenario passes."
            contrasts.append((lines, _MORE_OFTEN, why))
        clues: dict[Definition, list[tuple[float, list[int], str]]] = defaultdict(list)
        for lines, weight, why in contrasts:
            subset = self._source.by_function(lines)
            for function, own in subset.items():
                worth = weight * self._rarity(len(subset)) * self._most_risk(function, own)
                clues[function].append((worth, sorted(own), why))
        for function, found in clues.items():
            for place, (worth, numbers, why) in enumerate(sorted(found, reverse=True), 1):
                self._add(function, numbers, worth / place, why)

    def _weigh_writes(self) -> None:
        for place, one in enumerate(self._clues.evidence.differences, 1):
            piece = f"'{one.name}', which differs after step {one.step}"
            reasons = (f"It last wrote {piece}.", f"It calls the code that last wrote {piece}.")
            weights = (_LAST_WRITE, _CALLS_THE_WRITER)
            for at, why, weight in zip(one.written_at, reasons, weights, strict=False):
                # A piece that was written later may only have followed from the first.
                self._add_line(at.path, at.number, weight / place**2, why)

    def _weigh_words(self) -> None:
        finding = self._clues.finding
        weight = _VAGUE_SYMPTOM if finding.rule in _VAGUE_RULES else _SYMPTOM
        symptom = self._worths_of_words(words_of_the_symptom(finding), weight)
        features = self._worths_of_words(words_of_features(self._clues.features), _FEATURE)
        for function in self._ran:
            if worths := sorted([*symptom[function], *features[function]], reverse=True):
                names = dict.fromkeys(f"'{self._name_with(word, function)}'" for _, word in worths)
                why = f"It mentions {' and '.join(list(names)[:2])}, which this failure involves."
                self._add(function, [], sum(worth for worth, _ in worths), why)

    def _worths_of_words(
        self, wanted: Collection[str], weight: float
    ) -> dict[Definition, list[tuple[float, str]]]:
        """A word counts more if few functions have it, and if it is in a function's name."""
        found = {function: self._lines_by_word(function, wanted) for function in self._ran}
        counts = Counter(word for lines_by_word in found.values() for word in lines_by_word)
        result = {}
        for function, lines_by_word in found.items():
            worths = []
            for word, lines in lines_by_word.items():
                worth = weight * self._rarity(counts[word])
                in_name = _IN_THE_NAME if word in words_in(function.name) else 0
                worths.append((worth * (self._most_risk(function, lines) + in_name), word))
                for line in lines:
                    self._candidates[function].lines[line] += worth
            # Related words come together, so each further one says less.
            ranked = enumerate(sorted(worths, reverse=True), 1)
            result[function] = [(worth / place, word) for place, (worth, word) in ranked]
        return result

    def _name_with(self, word: str, function: Definition) -> str:
        """Return the first name in a function's code that has this word in it."""
        code = (self._source.code(function.path, line) for line in sorted(self._ran[function]))
        names = _NAME.findall(" ".join([*code, function.name]))
        return next((name for name in names if word in words_in(name)), word)

    def _lines_by_word(
        self, function: Definition, wanted: Collection[str]
    ) -> Mapping[str, list[int]]:
        lines: dict[str, list[int]] = {
            w: [] for w in sorted(words_in(function.name)) if w in wanted
        }
        for line in sorted(self._ran[function]):
            for word in sorted(words_in(self._source.code(function.path, line))):
                if word in wanted:
                    lines.setdefault(word, []).append(line)
        return lines

    def _weigh_computation(self) -> None:
        for function, lines in self._ran.items():
            risks = {line: self._risk(function, line) - _PLAIN for line in lines}
            self._add(function, [], _COMPUTATION * math.log1p(sum(risks.values())))
            for line, risk in risks.items():
                self._candidates[function].lines[line] += _COMPUTATION * risk

    def _most_risk(self, function: Definition, lines: Iterable[int]) -> float:
        return max((self._risk(function, line) for line in lines), default=0)

    def _risk(self, function: Definition, line: int) -> float:
        """A slip in a computation is silent. One in a plain call often raises."""
        code = self._source.code(function.path, line)
        return 1 if _COMPUTES.search(code) else _CHOOSING if _CHOOSES.search(code) else _PLAIN

    def _rarity(self, functions: int) -> float:
        """Return what it tells that a function is one of so many, of those that ran."""
        return math.log((len(self._ran) + 2) / (functions + 1))
