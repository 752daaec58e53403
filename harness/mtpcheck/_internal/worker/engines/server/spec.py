"""The spec of a running server. The user names it by its URL, and it has no source to import."""

from mtpcheck._internal.worker.engines.spec import EngineSpec

SERVER = EngineSpec(
    name="server",
    title="the server",
    package="server",
    backend=f"{__package__}.backend:ServerBackend",
    laws=("decoding",),
)
