"""A running server, which the command line names by its URL. It has no source to import."""

from mtpcheck._internal.worker.engines.spec import EngineSpec

SERVER = EngineSpec(
    name="server",
    title="the server",
    package="server",
    backend=f"{__package__}.backend:ServerBackend",
    laws=("decoding",),
)
