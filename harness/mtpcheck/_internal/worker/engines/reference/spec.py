"""The reference engine's names. It needs no installation, as it comes with mtpcheck."""

from mtpcheck._internal.worker.engines.spec import EngineSpec

REFERENCE = EngineSpec(
    name="reference",
    title="the reference engine",
    package="mtpref",
    backend=f"{__package__}.backend:ReferenceBackend",
    gpu=True,
    forks=True,
)
#: The engine's arguments that change which tokens it drafts.
DRAFTING_ARGUMENTS = ("num_mtp_layers", "mask_first_embedding", "feed_normed_state")
