"""Verification and ragged rows, in torch. Nothing here reads a value back to the host."""

import torch
import torch.nn.functional as F
from torch import Tensor


def verify_greedy(logits: Tensor, drafts: Tensor, num_drafts: Tensor) -> Tensor:
    """Accept drafts while they are the target's best token, then add the target's next.

    `logits` is [rows, k + 1, vocabulary] and `drafts` [rows, k], of which `num_drafts` count.
    The result is [rows, k + 1], filled up with -1.
    """
    best = logits.argmax(-1)
    num_accepted = _leading(drafts == best[:, :-1], num_drafts)
    return best.masked_fill(torch.arange(best.shape[1], device=best.device) > num_accepted, -1)


def rejection_sample(
    target_probs: Tensor,
    draft_probs: Tensor,
    drafts: Tensor,
    num_drafts: Tensor,
    accept_noise: Tensor,
    sample_noise: Tensor,
) -> Tensor:
    """Speculative sampling. Shapes are as in `verify_greedy`; the noise is uniform, [rows, k + 1].

    With p the target's distribution and q the one that draft x came from:

        accept x with probability min(1, p(x) / q(x))
        at the first rejection, sample from max(p - q, 0), normalised, and stop
        if all are accepted, sample one more token from p

    A token y then has probability min(p, q)(y) + max(p - q, 0)(y) = p(y): nothing is lost.
    """
    p = target_probs[:, :-1].gather(2, drafts[..., None])[..., 0]
    q = draft_probs.gather(2, drafts[..., None])[..., 0]
    num_accepted = _leading(accept_noise[:, :-1] * q < p, num_drafts)

    at_end = num_accepted[..., None].expand(-1, 1, target_probs.shape[2])
    p = target_probs.gather(1, at_end)[:, 0]
    q = F.pad(draft_probs, (0, 0, 0, 1)).gather(1, at_end)[:, 0]
    residual = (p - q).clamp(min=0)
    # Nothing is left only by rounding, or in a greedy row, whose q is not kept up to date.
    # Either way p is the answer.
    use_residual = (num_accepted < num_drafts[:, None]) & (residual.sum(1, keepdim=True) > 0)
    last = draw(torch.where(use_residual, residual, p), sample_noise.gather(1, num_accepted))

    steps = torch.arange(target_probs.shape[1], device=drafts.device)
    tokens = torch.where(steps < num_accepted, F.pad(drafts, (0, 1)), last)
    return tokens.masked_fill(steps > num_accepted, -1)


def _leading(accepted: Tensor, num_drafts: Tensor) -> Tensor:
    """How many drafts are accepted before the first that is not: [rows, 1]."""
    return torch.minimum(accepted.cumprod(1).sum(1), num_drafts)[:, None]


def draw(weights: Tensor, noise: Tensor) -> Tensor:
    """Sample from each row of `weights` by inverting its CDF at `noise` [rows, 1]."""
    cdf = weights.double().cumsum(1)
    return (cdf <= noise * cdf[:, -1:]).sum(1, keepdim=True).clamp(max=weights.shape[1] - 1)


def prefix_sums(counts: Tensor) -> Tensor:
    """Where each ragged row starts, and last where they all end."""
    return F.pad(counts.cumsum(0), (1, 0))


def ragged_index(offsets: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The row and column of each of `size` entries. Spare entries continue the last row."""
    entries = torch.arange(size, device=offsets.device)
    rows = torch.searchsorted(offsets[1:-1], entries, right=True)
    return rows, entries - offsets[rows]


def gather_ragged(values: Tensor, starts: Tensor, offsets: Tensor) -> Tensor:
    """Rearrange ragged rows: the row at `offsets[i]` of the result is the one at `starts[i]`.

    The result is as long as `values`, with zeros in the spare entries.
    """
    rows, columns = ragged_index(offsets, len(values))
    spare = offsets[rows] + columns >= offsets[-1]
    gathered = values[(starts[rows] + columns).masked_fill(spare, 0)]
    return gathered.masked_fill(spare.view(-1, *[1] * (values.dim() - 1)), 0)
