"""Makes a seeded MTP layer draft well only when it is given the right hidden state.

The right state is the one that predicted the token beside it. So some linear features of that state
are close to features of the token's embedding, and those of a wrong or stale state are not:

    eh_proj     writes their difference into the directions that embeddings use least
    attention   neither reads nor writes those directions
    MLP         raises the logit of the vocabulary's last token by the square of the difference

With a wrong state that token usually wins, and the draft is rejected. A layer that merely added its
state to the embedding would lose as many drafts to the right state as to a wrong one.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

_SHARE = 11  # one in this many directions of the residual stream holds the difference
_DIFFERENCE_SIZE = 0.5  # in each of those directions, beside an embedding's 1
_USUAL_SQUARE = 0.14  # the mean square of the difference when the state is right
_LOGIT_GAIN = 2.9
_GATE_SIZE = 0.05  # small enough that silu(x) is close to x / 2


class StateCheck:
    """The matrices of the check. Row t of `head` is the state that best predicts token t."""

    def __init__(self, embedding: Tensor, head: Tensor) -> None:
        embedding, head = embedding.double(), head.double()
        vocab, size = embedding.shape
        self._count = size // _SHARE
        identity = torch.eye(size, dtype=torch.float64)
        covariance = embedding.T @ embedding / vocab
        # Each row is a direction of the residual stream, the least used first.
        self._directions = _with_fixed_signs(torch.linalg.eigh(covariance)[1]).T.float()
        spare = self._directions[: self._count].T
        #: Removes the directions of the difference from a vector.
        self.clear = identity.float() - spare @ spare.T

        # The features are the most correlated pairs of a canonical correlation analysis, in which
        # a state is taken to be half its own token's embedding and half noise.
        whiten_token = _inverse_root(covariance + 0.01 * identity)
        whiten_state = _inverse_root((covariance + identity) / 2)
        cross = whiten_state @ head.T @ embedding @ whiten_token
        features = _with_fixed_signs(torch.linalg.svd(cross)[0][:, : self._count]).T
        of_state = _DIFFERENCE_SIZE * (features @ whiten_state).float()
        of_token = _DIFFERENCE_SIZE * (F.normalize(features @ cross) @ whiten_token).float()
        #: The weight of `eh_proj`, for an embedding and a state without their norms' weights.
        self.projection = torch.cat([self.clear - spare @ of_token, spare @ of_state], dim=1)

        # This update raises the last token's logit, and the others' as little as it can. Like
        # the best logit that it must beat, it grows with the root of the size.
        update = torch.linalg.solve(head.T @ head + 0.1 * identity, head[-1])
        self._update = (update * size**0.5 / (head[-1] @ update)).float()

    def up(self, width: int) -> Tensor:
        """Each unit of the MLP squares one direction. `gate` and `down` complete it."""
        return self._directions[:width]

    def gate(self, width: int) -> Tensor:
        return _GATE_SIZE * self.up(width)

    def down(self, width: int) -> Tensor:
        """Add up the squares. Those of the other directions stand in for a negative bias."""
        others = len(self.up(width)) - self._count
        shares = [1 / self._count] * self._count + [-_USUAL_SQUARE / others] * others
        return torch.outer(self._update, torch.tensor(shares)) * _LOGIT_GAIN / (_GATE_SIZE / 2)


def _inverse_root(matrix: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(matrix)
    root: Tensor = vectors * values.rsqrt() @ vectors.T
    return root


def _with_fixed_signs(vectors: Tensor) -> Tensor:
    """A library may return either sign of each column, but a seed must give the same weights."""
    return vectors * vectors.sum(0).sign()
