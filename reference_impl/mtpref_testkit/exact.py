"""The exact distribution of speculative sampling, by running it on every value of its noise.

The probabilities here are quarters. So the sampler's answer is constant on each cell of a grid
over its uniform draws, and counting cells integrates it with no error at all.
"""

from collections import Counter, defaultdict
from fractions import Fraction
from itertools import product

import torch

from mtpref.kernels._torch import draw

# Row t is the distribution after token t, in quarters. The pairs of rows include a draft that
# the target never takes, a token that is never drafted, and a residual with two tokens.
TARGET = [[2, 1, 1], [0, 1, 3], [2, 2, 0]]
DRAFTER = [[1, 3, 0], [2, 1, 1], [1, 1, 2]]
DRAFTS = 2


def assert_lossless(kernels, device):
    """The first three tokens after each token, over as many steps as they take."""
    steps = {last: _one_step(kernels, device, last) for last in range(3)}

    def sequences(last, length):
        found = defaultdict(Fraction)
        for tokens, chance in steps[last].items():
            if len(tokens) >= length:
                found[tokens[:length]] += chance
            else:
                for rest, more in sequences(tokens[-1], length - len(tokens)).items():
                    found[tokens + rest] += chance * more
        return found

    assert {len(tokens) for step in steps.values() for tokens in step} == {1, 2, 3}
    for last in range(3):
        found = sequences(last, 3)
        for a, b, c in product(range(3), repeat=3):
            assert found[a, b, c] == Fraction(TARGET[last][a] * TARGET[a][b] * TARGET[b][c], 64)


def _one_step(kernels, device, last):
    def midpoints(cells):
        return (torch.arange(cells, dtype=torch.float64, device=device) + 0.5) / cells

    # A draft's CDF steps at quarters. A ratio p / q, or a residual's CDF, steps at twelfths.
    # Only one of the draws for the last token is used, so they can all be equal.
    noise = torch.cartesian_prod(*[midpoints(4)] * DRAFTS, *[midpoints(12)] * (DRAFTS + 1))
    target, drafter = torch.tensor([TARGET, DRAFTER], device=device) / 4
    tokens = torch.full((len(noise), 1), last, device=device)
    for step in range(DRAFTS):
        tokens = torch.cat([tokens, draw(drafter[tokens[:, -1]], noise[:, step, None])], dim=1)
    sampled = kernels.rejection_sample(
        target[tokens],
        drafter[tokens[:, :-1]],
        tokens[:, 1:],
        torch.full((len(noise),), DRAFTS, device=device),
        noise[:, DRAFTS:],
        noise[:, -1:].expand(-1, DRAFTS + 1),
    )
    counts = Counter(tuple(token for token in row if token >= 0) for row in sampled.tolist())
    return {tokens: Fraction(count, len(noise)) for tokens, count in counts.items()}
