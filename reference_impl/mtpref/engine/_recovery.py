"""Undoes the reorder, so that each output reaches the request that it belongs to."""

from torch import Tensor

from mtpref.engine._sampler_output import LogprobsTensors, SamplerOutput
from mtpref.kernels._base import TORCH_KERNELS, Kernels
from mtpref.kernels._torch import prefix_sums


def recover_batch_index(
    output: SamplerOutput, batch_index: Tensor, reorder: bool, kernels: Kernels = TORCH_KERNELS
) -> SamplerOutput:
    """Move row r of `output` to row `batch_index[r]`. With `reorder` off no row has moved."""
    if not reorder:
        return output
    source = batch_index.argsort()  # Output i is taken from row source[i].
    token_ids = output.token_ids[source]
    if output.logprobs is None:
        return SamplerOutput(token_ids)
    return SamplerOutput(token_ids, _recover_logprobs(output.logprobs, source, kernels))


def _recover_logprobs(old: LogprobsTensors, source: Tensor, kernels: Kernels) -> LogprobsTensors:
    # Offsets are prefix sums, not rows: move the counts, and add them up again.
    offsets = prefix_sums(old.offsets.diff()[source])
    starts = old.offsets[source]
    return LogprobsTensors(
        token_ids=kernels.gather_ragged(old.token_ids, starts, offsets),
        logprobs=kernels.gather_ragged(old.logprobs, starts, offsets),
        ranks=kernels.gather_ragged(old.ranks, starts, offsets),
        offsets=offsets,
    )
