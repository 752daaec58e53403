"""Plans a few mixes of features that together hold every pair, or every triple, of their values."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from random import Random

#: A value for every feature.
Mix = Mapping[str, int]
#: Values for as many features as the strength says.
Combination = frozenset[tuple[str, int]]

_CANDIDATES_PER_MIX = 60


@dataclass(frozen=True)
class FeatureSpace:
    """The combinations of features that a run must cover."""

    values: Mapping[str, Sequence[int]]
    #: How many features a combination has.
    strength: int
    #: Values that the engine does not take together.
    incompatible: Sequence[Mix] = ()

    def combinations(self) -> set[Combination]:
        every = {
            frozenset(zip(names, chosen, strict=True))
            for names in combinations(sorted(self.values), self.strength)
            for chosen in product(*(self.values[name] for name in names))
        }
        return {combination for combination in every if self._allows(dict(combination))}

    def missing_from(self, mixes: Iterable[Mix]) -> set[Combination]:
        return self.combinations().difference(*map(self._held_by, mixes))

    def covering_mixes(self, seed: int) -> list[Mix]:
        """Choose mixes greedily: each is the best of some that hold a missing combination."""
        random, missing = Random(seed), self.combinations()
        mixes: list[Mix] = []
        while missing:
            wanted = dict(min(missing, key=sorted))
            candidates = [
                {n: wanted.get(n, random.choice(self.values[n])) for n in sorted(self.values)}
                for _ in range(_CANDIDATES_PER_MIX)
            ]
            # If no mix is allowed, one is run all the same, and the verdict names what it lacked.
            candidates = list(filter(self._allows, candidates)) or candidates
            mixes.append(max(candidates, key=lambda mix: len(self._held_by(mix) & missing)))
            missing -= self._held_by(mixes[-1])
        return mixes

    def _allows(self, mix: Mix) -> bool:
        return not any(values.items() <= mix.items() for values in self.incompatible)

    def _held_by(self, mix: Mix) -> set[Combination]:
        return set(map(frozenset, combinations(mix.items(), self.strength)))


def describe(combination: Combination) -> str:
    return " with ".join(f"{name}={value}" for name, value in sorted(combination))
