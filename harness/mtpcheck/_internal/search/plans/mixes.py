"""Mixes of features: few runs that between them hold every pair, or every triple, of values."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, product
from random import Random

Mix = Mapping[str, int]
Combination = frozenset[tuple[str, int]]

_CANDIDATES = 60


def combinations_of(
    values: Mapping[str, Sequence[int]], strength: int, excludes: Sequence[Mix] = ()
) -> set[Combination]:
    every = {
        frozenset(zip(names, chosen, strict=True))
        for names in combinations(sorted(values), strength)
        for chosen in product(*(values[name] for name in names))
    }
    return {some for some in every if _allowed(dict(some), excludes)}


def _allowed(mix: Mix, excludes: Sequence[Mix]) -> bool:
    return not any(excluded.items() <= mix.items() for excluded in excludes)


def held_by(mixes: Iterable[Mix], strength: int) -> set[Combination]:
    return {frozenset(some) for mix in mixes for some in combinations(mix.items(), strength)}


def covering_mixes(
    values: Mapping[str, Sequence[int]], strength: int, seed: int, excludes: Sequence[Mix] = ()
) -> list[Mix]:
    """Greedily: of some random mixes that hold a missing combination, take the most useful."""
    random, missing = Random(seed), combinations_of(values, strength, excludes)
    mixes: list[Mix] = []
    while missing:
        wanted = dict(min(missing, key=sorted))
        candidates = [
            {name: wanted.get(name, random.choice(values[name])) for name in sorted(values)}
            for _ in range(_CANDIDATES)
        ]
        # Where no mix can hold it, one is run all the same, and the verdict names what it lacked.
        candidates = [mix for mix in candidates if _allowed(mix, excludes)] or candidates
        mixes.append(max(candidates, key=lambda mix: len(held_by([mix], strength) & missing)))
        missing -= held_by(mixes[-1:], strength)
    return mixes


def describe(combination: Combination) -> str:
    return " with ".join(f"{name}={value}" for name, value in sorted(combination))
