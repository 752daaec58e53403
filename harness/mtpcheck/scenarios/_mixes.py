"""Mixes of features: few runs that between them hold every pair, or every triple, of values."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, product
from random import Random

Mix = Mapping[str, int]
Combination = frozenset[tuple[str, int]]

_CANDIDATES = 60


def combinations_of(values: Mapping[str, Sequence[int]], strength: int) -> set[Combination]:
    return {
        frozenset(zip(names, chosen, strict=True))
        for names in combinations(sorted(values), strength)
        for chosen in product(*(values[name] for name in names))
    }


def held_by(mixes: Iterable[Mix], strength: int) -> set[Combination]:
    return {frozenset(some) for mix in mixes for some in combinations(mix.items(), strength)}


def covering_mixes(values: Mapping[str, Sequence[int]], strength: int, seed: int) -> list[Mix]:
    """Greedily: of some random mixes that hold a missing combination, take the most useful."""
    random, missing = Random(seed), combinations_of(values, strength)
    mixes: list[Mix] = []
    while missing:
        wanted = dict(min(missing, key=sorted))
        candidates = [
            {name: wanted.get(name, random.choice(values[name])) for name in sorted(values)}
            for _ in range(_CANDIDATES)
        ]
        mixes.append(max(candidates, key=lambda mix: len(held_by([mix], strength) & missing)))
        missing -= held_by(mixes[-1:], strength)
    return mixes


def describe(combination: Combination) -> str:
    return " with ".join(f"{name}={value}" for name, value in sorted(combination))
