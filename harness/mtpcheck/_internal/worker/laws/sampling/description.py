"""Describes what was sampled, for `replay --trace`."""

from collections.abc import Iterator

import numpy as np

from mtpcheck._internal.results.outputs import NO_TOKEN
from mtpcheck._internal.results.text_table import aligned
from mtpcheck._internal.worker.engines.protocol import Array

_ROUNDS_SHOWN = 8
_TOKENS_SHOWN = 16


def describe_rounds(settings: str, rounds: Array) -> Iterator[str]:
    """`rounds` has the tokens of requests that are alike, in shape [rows, rounds, drafts + 1]."""
    yield f"{len(rounds):,} {'request' if len(rounds) == 1 else 'requests'} under {settings}:"
    first = [str(own[own != NO_TOKEN].tolist()) for own in rounds[0, :_ROUNDS_SHOWN]]
    yield f"  The first request's first rounds gave {' '.join(first)}."
    shares = (rounds[..., 1:] != NO_TOKEN).mean(axis=(0, 1))
    accepted = ", ".join(f"draft {n} in {share:.1%}" for n, share in enumerate(shares, 1))
    yield f"  Of all rounds, the engine accepted {accepted}."


def describe_shares(probs: Array, tokens: Array, places: Array) -> list[str]:
    """Tabulate each token's share of the draws at each position of a round, and the target's."""
    size = probs.shape[1]
    weights = probs.sum(axis=0) + np.bincount(tokens, minlength=size)
    shown = np.sort(np.argsort(-weights, kind="stable")[:_TOKENS_SHOWN])
    rows = [["", "share of token", *map(str, shown)]]
    for place in np.unique(places):
        here = places == place
        expected = probs[here].mean(axis=0)[shown]
        counts = np.bincount(tokens[here], minlength=size)[shown]
        title = f"position {place}, {here.sum():,} draws"
        rows.append([title, "expected", *(f"{share:.3f}" for share in expected)])
        rows.append(["", "got", *(f"{share:.3f}" for share in counts / here.sum())])
    return [f"  {line}" for line in aligned(rows)]
